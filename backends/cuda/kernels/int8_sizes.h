// How rows of input lie once they are quantised for int8 tensor cores.
//
// A row is a run of steps, and a step of four groups is these pieces of 16 bytes:
//   0 to 7  signed bytes, as [t][group][half]: columns 4t to 4t + 3 of that half of the group
//   8       each group's scale
//   9, 10   the sum of each group's values, and that of its last 16, as tf32
// Groups past the row's end are zeros.
#pragma once

namespace reprise::gpu {

const int kScalesPiece = 8;
const int kSumsPiece = 9;
const int kStepPieces = 11;

const int kInt8Threads = 256;

}  // namespace reprise::gpu
