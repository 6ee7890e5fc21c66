// The parameters of the model's kernels. Rows of floats lie a multiple of four floats apart.
#ifndef REPRISE_GPU_PARAMS_H
#define REPRISE_GPU_PARAMS_H

#include "backends/gpu/kernels/step.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

// A matrix's format is its bits per code (4, 5, 6 or 8) or per float (16 or 32), and flags. See weights.inc.
const int kBitsMask = 63;
const int kHasMin = 64;
const int kHasBlocks = 128;
const int kHasLevels = 256;
const int kBrainFloat = 512;

struct CopyParams {
    Address pass;
};

struct NormParams {
    Address pass;
    Address source;
    Address weight;  // 0 copies the rows as they are
    Address target;
    float epsilon;
    int width;
    int target_stride;  // in elements
    int halves;         // writes f16 if set
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
