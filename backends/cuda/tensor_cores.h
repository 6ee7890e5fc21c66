#pragma once

#include <memory>

#include "backends/gpu/matrix_units.h"

namespace reprise::cuda {

// NVIDIA's tensor cores. kernels/tensor_sizes.h gives the order of a product's sums.
class TensorCores final : public gpu::MatrixUnits {
public:
    // `warpgroups` are Hopper's.
    TensorCores(int multiprocessors, bool warpgroups, bool int8 = false)
        : multiprocessors_(multiprocessors),
          warpgroups_(warpgroups),
          int8_(int8),
          int8_twin_(int8 ? nullptr : std::make_unique<TensorCores>(multiprocessors, warpgroups, true)) {}

    void matmul(const gpu::MatmulJob& job, std::vector<gpu::Launch>& launches) const override;
    [[nodiscard]] int routed_tile_rows(const gpu::MatmulJob& job) const override;
    [[nodiscard]] const MatrixUnits* with_int8() const override { return int8_ ? this : int8_twin_.get(); }
    bool experts_of_one_row(const gpu::MatmulJob& up, const gpu::MatmulJob& down, const gpu::ExpertsParams& params,
                            std::vector<gpu::Launch>& launches) const override;
    [[nodiscard]] std::string_view attention_kernel(const AttentionShape& shape) const override;

private:
    void add_wide(const gpu::MatmulJob& job, int segments, std::vector<gpu::Launch>& launches) const;

    int multiprocessors_;
    bool warpgroups_;
    bool int8_;
    std::unique_ptr<TensorCores> int8_twin_;
};

}  // namespace reprise::cuda
