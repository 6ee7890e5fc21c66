// The sizes and parameters of the tensor-core kernels.
//
// A product's columns are cut into 1, 2, 4 or 8 segments, of which segment i begins at step steps * i / segments.
// Each is summed in one chain from zero. The first half of those sums are added in order, then the second half, and
// then the two. Every kernel keeps that order, whether it takes the segments side by side or in turn.
#pragma once

#include "backends/gpu/kernels/params.h"

namespace reprise::gpu {

const int kStepCols = kPaddedCols;
const int kMostSegments = 8;
const int kBlockRows = 128;  // of weights, half of them from the gate if there is one
const int kTensorThreads = 128;

// One product, for a tile of 64 rows or more.
struct WideMatmulParams {
    Address pass;    // as in MatmulParams
    Address source;  // these two are from round_rows
    Address factors;
    Address gate;   // or 0
    Address parts;  // if the columns are split: f32 [row][split][product, and any gate][row of weights]
    ProductInfo product;
    int cols;
    int splits;      // workgroups that share out the segments: 1, 2 or one for each
    int turns;       // the segments of each
    int half_turns;  // those of them that are added in order, as a half or as a part of one
    int first_steps[kMostSegments + 1];
};

}  // namespace reprise::gpu
