// The parameters of cooperative_matmul.comp, for C++ and GLSL.
#ifndef REPRISE_VULKAN_COOPERATIVE_H
#define REPRISE_VULKAN_COOPERATIVE_H

#include "backends/gpu/kernels/params.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

// A workgroup multiplies this many rows of the input with two bands of this many rows of weights.
const int kBand = 64;

struct CooperativeParams {
    Address pass;
    Address source;  // f16
    Address weights;
    Address gate;  // or 0
    Address target;
    int format;
    int gate_format;
    int rows;
    int cols;
    int accumulate;
    int unused;
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
