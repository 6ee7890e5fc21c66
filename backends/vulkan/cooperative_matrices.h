#pragma once

#include "backends/gpu/matrix_units.h"
#include "backends/vulkan/adapter.h"

namespace reprise::vulkan {

// Matmuls of many rows on VK_KHR_cooperative_matrix. Attention stays with the portable kernels.
class CooperativeMatrices final : public gpu::MatrixUnits {
public:
    // Whether the kernel can share its tiles out among waves of this size. Tiles of 8 are lavapipe's, which offers them
    // at 16 lanes too but then crashes.
    static bool suits(MatrixShape shape, int lanes) {
        return shape == MatrixShape{8, 8, 8} ? lanes == 8 : shape == MatrixShape{16, 16, 16} && lanes >= 16;
    }

    [[nodiscard]] std::optional<gpu::UnitKernel> kernel_for(const gpu::MatmulJob& job,
                                                            const gpu::Product& product) const override;
};

}  // namespace reprise::vulkan
