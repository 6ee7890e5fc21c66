#pragma once

#include <string_view>
#include <vector>

#include "backends/gpu/matmul_job.h"

namespace reprise::gpu {

// A kernel that takes MatmulParams, and so several products of one input.
struct ProductKernel {
    std::string_view name;  // as lowbit_if() takes it
    Address source = 0;
    Address norm = 0;
    int tile_rows = 0;
    int block_rows = 0;       // of weights and of any gate's, that a workgroup takes at a time
    int most_groups = 65535;  // along y; each takes several blocks if there are more
    int depth = 1;            // of the grid

    bool operator==(const ProductKernel&) const = default;
};

// Appends, for each of the job's phases, launches that run side by side.
void add_products(const MatmulJob& job, const ProductKernel& for_quantized, const ProductKernel& for_floats,
                  std::vector<Launch>& launches);

}  // namespace reprise::gpu
