#include "backends/gpu/matrix_units.h"

namespace reprise::gpu {

int unit_bands(const MatmulJob& job, const Product& product) {
    return groups_for(job.info(product.weights, 0, 0).rows, product.gate ? kUnitWeightRows / 2 : kUnitWeightRows);
}

bool MatrixUnits::matmul(const MatmulJob& job, std::vector<Launch>& launches) const {
    std::vector<Launch> own{{"norm", Grid{job.bucket},
                             NormParams{job.pass, job.in, job.norm, job.scratch, job.epsilon, job.cols, job.cols, 1}}};
    for (const Product& product : job.products) {
        const std::optional<UnitKernel> kernel = kernel_for(job, product);
        if (!kernel) return false;
        const DeviceMatrix gate = product.gate.value_or(DeviceMatrix{});
        const UnitMatmulParams params{.pass = job.tile_source(),
                                      .source = job.scratch,
                                      .gate = gate.address,
                                      .product = job.info(product.weights, product.out, job.flags(product)),
                                      .gate_format = gate.format,
                                      .cols = job.cols};
        Launch& launch =
            own.emplace_back(kernel->name, Grid{job.tiles(kernel->tile_rows), unit_bands(job, product)}, params);
        launch.overlaps = &product != job.products.data();
        launch.bytes = job.bytes_read(product.weights) + job.bytes_read(gate);
    }
    launches.insert(launches.end(), own.begin(), own.end());
    return true;
}

}  // namespace reprise::gpu
