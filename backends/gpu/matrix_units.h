#pragma once

#include <string_view>
#include <vector>

#include "backends/gpu/kernels/experts.h"
#include "backends/gpu/product_launches.h"

namespace reprise::gpu {

// A device's own kernels, with f16 operands and f32 sums. They serve steps of every size, and a row's bits do not
// depend on its step. They round differently from the portable kernels, which --exact uses in their place.
class MatrixUnits {
public:
    virtual ~MatrixUnits() = default;

    // These two ask only about shapes, so the answer is the same in every step.
    [[nodiscard]] static bool takes(const MatmulJob& job);
    [[nodiscard]] static bool takes(const AttentionShape& shape);

    virtual void matmul(const MatmulJob& job, std::vector<Launch>& launches) const = 0;
    // How many seats a routed job wants in a tile.
    [[nodiscard]] virtual int routed_tile_rows(const MatmulJob& job) const = 0;
    // The same, but with int8 operands in products of quantised weights; or null if there are no such kernels.
    [[nodiscard]] virtual const MatrixUnits* with_int8() const { return nullptr; }
    // Appends launches that do all of one row's experts, from their choice to their sum, or declines.
    virtual bool experts_of_one_row(const MatmulJob& /*up*/, const MatmulJob& /*down*/, const ExpertsParams& /*params*/,
                                    std::vector<Launch>& /*launches*/) const {
        return false;
    }
    // A kernel that ends in kernels/attend_spans.inc.
    [[nodiscard]] virtual std::string_view attention_kernel(const AttentionShape& shape) const = 0;
};

// Appends the launch of round_rows, and returns what it was given.
RoundParams round_rows(const MatmulJob& job, int order, std::vector<Launch>& launches);

}  // namespace reprise::gpu
