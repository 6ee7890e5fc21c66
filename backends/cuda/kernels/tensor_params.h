// The parameters of the tensor-core kernels.
#ifndef REPRISE_CUDA_TENSOR_PARAMS_H
#define REPRISE_CUDA_TENSOR_PARAMS_H

#include "backends/gpu/kernels/step.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

const int kTensorThreads = 128;
// A workgroup takes this many rows of weights, half of them from the gate if there is one; or this many queries.
const int kTensorWeightRows = 128;
const int kTensorQueries = 64;

struct TensorMatmulParams {
    Address pass;
    Address source;  // f16 [row][cols]
    Address weights;
    Address gate;  // or 0
    Address target;
    int format;
    int gate_format;
    int rows;
    int cols;
    int target_stride;
    int accumulate;
};

// As in AttendJob.
struct TensorAttendParams {
    Address pass;
    Address queries;
    Address gates;
    Address target;
    int heads;
    int kv_heads;
    int first_position;
    int slice_bytes;
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
