#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "backends/gpu/matmul_job.h"

namespace reprise::gpu {

// A kernel that takes UnitMatmulParams.
struct UnitKernel {
    std::string_view name;
    int tile_rows;
    bool tiled_input = false;  // see the norm kernel; the same for all of a job's products
    int splits = 1;            // into how many parts it would cut the columns, for tensor_finish to add up
};

// A device's own kernels for many rows. They round differently from the shared ones, so --exact leaves them out.
class MatrixUnits {
public:
    virtual ~MatrixUnits() = default;

    // None declines the whole job.
    [[nodiscard]] virtual std::optional<UnitKernel> kernel_for(const MatmulJob& job, const Product& product) const = 0;

    // Each of these appends launches and returns true, or declines the job.
    bool matmul(const MatmulJob& job, std::vector<Launch>& launches) const;
    virtual bool attend(const AttendParams& /*params*/, int /*bucket*/, std::vector<Launch>& /*launches*/) const {
        return false;
    }
};

// How many workgroups share the rows of a product's weights.
int unit_bands(const MatmulJob& job, const Product& product);

}  // namespace reprise::gpu
