#pragma once

#include "backends/gpu/matrix_units.h"
#include "backends/vulkan/adapter.h"

namespace reprise::vulkan {

// VK_KHR_cooperative_matrix. In every kernel, a product is the sum of a chain over its even groups of columns and one
// over the odd.
class CooperativeMatrices final : public gpu::MatrixUnits {
public:
    // Whether the kernels can share their matrices out among waves of this size. 8 x 16 x 16 is Intel's. 8 x 8 x 8 is
    // lavapipe's, which offers it at 16 lanes too but then crashes.
    static bool suits(MatrixShape shape, int lanes) {
        if (shape == MatrixShape{8, 8, 8}) return lanes == 8;
        if (shape == MatrixShape{8, 16, 16}) return lanes == 16 || lanes == 32;
        return shape == MatrixShape{16, 16, 16} && lanes >= 16;
    }

    void matmul(const gpu::MatmulJob& job, std::vector<gpu::Launch>& launches) const override;
    [[nodiscard]] int routed_tile_rows(const gpu::MatmulJob& job) const override;
    [[nodiscard]] std::string_view attention_kernel(const AttentionShape& shape) const override;
};

}  // namespace reprise::vulkan
