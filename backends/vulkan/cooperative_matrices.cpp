#include "backends/vulkan/cooperative_matrices.h"

#include "backends/gpu/weights.h"
#include "backends/vulkan/kernels/cooperative.h"

namespace reprise::vulkan {

bool CooperativeMatrices::matmul(const gpu::MatmulJob& job, std::vector<gpu::Launch>& launches) const {
    using namespace gpu;
    if (job.bucket < kBand / 2 || job.cols % 32 != 0) return false;
    launches.push_back(halves_of_input(job));
    for (const Product& product : job.products) {
        const DeviceMatrix& weights = product.weights;
        const DeviceMatrix gate = product.gate.value_or(DeviceMatrix{});
        const Grid grid{groups_for(job.bucket, kBand), groups_for(weights.rows, product.gate ? kBand : 2 * kBand)};
        Launch& launch = launches.emplace_back(
            "cooperative_matmul", grid,
            CooperativeParams{job.pass, job.scratch, weights.address, gate.address, product.out, weights.format,
                              gate.format, weights.rows, job.cols, job.accumulate});
        launch.overlaps = &product != job.products.data();
        launch.bytes = bytes_of(weights) + bytes_of(gate);
    }
    return true;
}

}  // namespace reprise::vulkan
