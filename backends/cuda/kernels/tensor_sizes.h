// The sizes of the tensor-core kernels.
#ifndef REPRISE_CUDA_TENSOR_SIZES_H
#define REPRISE_CUDA_TENSOR_SIZES_H

#include "backends/gpu/kernels/params.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

const int kTensorThreads = 128;
const int kTensorQueries = 64;  // that a workgroup takes

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
