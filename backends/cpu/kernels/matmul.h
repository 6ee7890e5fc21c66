#pragma once

#include <span>

#include "backends/cpu/input_format.h"
#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/workers.h"
#include "backends/ops.h"

namespace reprise::cpu {

// A Projection with its matrices and its output.
struct Product {
    const PackedMatrix* weights = nullptr;
    const PackedMatrix* gate = nullptr;
    Rows out;
    std::span<const int> panels;  // if not empty, only these are computed
    Activation activation = Activation::kNone;
};

struct Matmul {
    Rows in;
    int rows = 0;
    const RmsNorm* norm = nullptr;
    std::span<const Product> products;
    bool accumulate = false;
};

inline constexpr int kMaxProducts = kMaxProjections;
inline constexpr int kMaxMatmuls = 8;

// Highway's number for the instruction set that kernels run on.
int64_t running_target();

// The panel size that matmul() needs on this CPU.
int panel_rows();

// What another device must know to follow this CPU's tiles for a type.
struct TileTraits {
    InputFormat input;
    bool sums_integers = false;  // a block's groups are summed as integers, and otherwise as floats
};

TileTraits tile_traits(WeightType type);

// For one matmul. Those that run at once add up their shared bytes.
ScratchBytes matmul_scratch(int max_rows, int cols);

// Runs independent matmuls of equally many rows at once. Each output is one chain of operations along its columns, the
// same for any number of rows and threads.
void matmul(std::span<const Matmul> jobs, Workers& workers);

}  // namespace reprise::cpu
