#pragma once

#include <span>

#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/workers.h"
#include "backends/ops.h"

namespace reprise::cpu {

// weights * x, times silu(gate * x) if there is a gate.
struct Product {
    const PackedMatrix* weights = nullptr;
    const PackedMatrix* gate = nullptr;
    Rows out;
    std::span<const int> panels;  // if not empty, only these are computed
};

struct Matmul {
    Rows in;
    int rows = 0;
    const RmsNorm* norm = nullptr;
    std::span<const Product> products;
    bool accumulate = false;
};

inline constexpr int kMaxProducts = 4;

// The panel size that matmul() needs on this CPU.
int panel_rows();

ScratchBytes matmul_scratch(int max_rows, int max_cols);

// Each output is one chain of operations along its columns, the same for any number of rows and threads.
void matmul(const Matmul& job, Workers& workers);

}  // namespace reprise::cpu
