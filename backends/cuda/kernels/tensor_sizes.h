// The sizes and parameters of the tensor-core kernels.
//
// A product's columns are cut into 1, 2, 4 or 8 segments, of which segment i begins at step steps * i / segments.
// Each is summed in one chain from zero, and those sums are added as a balanced tree. Every kernel keeps that order,
// whether it takes the segments side by side or in turn.
#pragma once

#include "backends/gpu/kernels/params.h"

namespace reprise::gpu {

const int kStepCols = kPaddedCols;
const int kMostSegments = 8;
const int kBlockRows = 128;           // of weights, half of them from the gate if there is one
const int kMostExpertInputs = 16384;  // halves of shared memory, for the rows of one launch of narrow_experts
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
    int splits;  // workgroups that share out the segments: a power of two
    int turns;   // the segments of each
    int first_steps[kMostSegments + 1];
};

// One row's experts: their gated product, which also chooses them, or else their down product, which also adds them up.
struct NarrowExpertsParams {
    Address source;  // f32: the row, or for the down product a row for each rank
    Address norm;
    Address gate;  // 0 in the down product
    Address scores;
    Address choices;         // Choice[used]
    Address shared_results;  // these two are as in ExpertsParams
    Address shared_gates;
    ProductInfo product;
    float epsilon;
    int cols;
    int experts;
    int used;
};

}  // namespace reprise::gpu
