#include "backends/gpu/matrix_units.h"

namespace reprise::gpu {

int unit_bands(const MatmulJob& job, const Product& product) {
    return groups_for(job.info(product.weights, 0, 0).rows, product.gate ? kUnitWeightRows / 2 : kUnitWeightRows);
}

bool MatrixUnits::matmul(const MatmulJob& job, std::vector<Launch>& launches) const {
    std::vector<Launch> own;
    std::vector<Launch> finishes;
    size_t used = 0;
    for (const Product& product : job.products) {
        const std::optional<UnitKernel> kernel = kernel_for(job, product);
        if (!kernel) return false;
        if (own.empty()) {
            own.emplace_back("norm", Grid{job.bucket},
                             NormParams{job.pass, job.in, job.norm, job.scratch, job.epsilon, job.cols, job.cols,
                                        kernel->tiled_input ? kernel->tile_rows : 1});
        }
        const DeviceMatrix gate = product.gate.value_or(DeviceMatrix{});
        const size_t split_bytes = sizeof(float) * job.bucket * (product.weights.rows + gate.rows);
        const UnitMatmulParams params{
            .pass = job.tile_source(),
            .source = job.scratch,
            .gate = gate.address,
            .parts = job.parts + used,
            .product = job.info(product.weights, product.out, job.flags(product)),
            .gate_format = gate.format,
            .cols = job.cols,
            .splits = static_cast<int>(std::clamp<size_t>((job.parts_bytes - used) / split_bytes, 1, kernel->splits))};
        const Grid grid{job.tiles(kernel->tile_rows), unit_bands(job, product), params.splits};
        Launch& launch = own.emplace_back(kernel->name, grid, params);
        launch.overlaps = &product != job.products.data();
        launch.bytes = job.bytes_read(product.weights) + job.bytes_read(gate);
        if (params.splits == 1) continue;
        used += params.splits * split_bytes;
        finishes.emplace_back("tensor_finish", Grid{job.bucket, groups_for(params.product.rows, 256)}, params);
        finishes.back().overlaps = finishes.size() > 1;
    }
    launches.insert(launches.end(), own.begin(), own.end());
    launches.insert(launches.end(), finishes.begin(), finishes.end());
    return true;
}

}  // namespace reprise::gpu
