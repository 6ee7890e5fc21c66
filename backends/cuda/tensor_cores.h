#pragma once

#include "backends/gpu/matrix_units.h"

namespace reprise::cuda {

// Matmuls and attention of many rows on NVIDIA's tensor cores, with f16 operands and f32 sums.
class TensorCores final : public gpu::MatrixUnits {
public:
    bool matmul(const gpu::MatmulJob& job, std::vector<gpu::Launch>& launches) const override;
    bool attend(const gpu::AttendJob& job, std::vector<gpu::Launch>& launches) const override;
};

}  // namespace reprise::cuda
