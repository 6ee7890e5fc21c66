#include "backends/gpu/lower_matmul.h"

#include <algorithm>

#include "backends/gpu/product_launches.h"

namespace reprise::gpu {
namespace {

// matmul_one's workgroups each quantise the input, so there are only about as many as a large GPU runs at once.
constexpr int kMostFusedGroups = 264;

// By [routed][floats][one row].
constexpr const char* kKernels[2][2][2] = {
    {{"matmul_many_lowbit", "matmul_one_lowbit"}, {"matmul_floats_many", "matmul_floats_one"}},
    {{"experts_many_lowbit", "experts_one_lowbit"}, {"experts_floats_many", "experts_floats_one"}}};

void add_portable(const MatmulJob& job, int lanes, std::vector<Launch>& launches) {
    const auto& names = kKernels[job.routing.has_value()];
    const int teams = kMatmulThreads / std::min(lanes, job.cols >= kLongCols ? 32 : 16);
    const ProductKernel for_floats{names[1][job.is_alone()], job.in, job.norm, kMatmulTileRows, 2 * teams};
    ProductKernel for_quantized = for_floats;
    const bool fused = job.is_alone() && job.cols <= kMaxFusedCols;
    for_quantized.name = names[0][fused];
    if (fused) {
        for_quantized.most_groups = kMostFusedGroups / job.tiles(kMatmulTileRows);
    } else if (!std::ranges::all_of(job.products, &Product::holds_floats)) {
        launches.emplace_back("quantize", Grid{job.bucket},
                              NormParams{job.pass, job.in, job.norm, job.scratch, job.epsilon, job.cols});
        for_quantized.source = job.scratch;
    }
    add_products(job, for_quantized, for_floats, launches);
}

}  // namespace

// The jobs end together, so that small matrices run beside large ones and not beside the rounding of inputs.
void MatmulLowering::add(std::span<const MatmulJob> jobs, std::vector<Launch>& launches) const {
    std::vector<std::vector<Launch>> phases;  // from the last to the first
    for (const MatmulJob& job : jobs) {
        std::vector<Launch> own;
        if (matrix_units != nullptr && MatrixUnits::takes(job)) {
            matrix_units->matmul(job, own);
        } else {
            add_portable(job, lanes, own);
        }
        size_t phase = std::ranges::count(own, false, &Launch::overlaps);
        phases.resize(std::max(phases.size(), phase));
        for (const Launch& launch : own) {
            if (!launch.overlaps) --phase;
            phases[phase].push_back(launch);
        }
    }
    for (; !phases.empty(); phases.pop_back()) {
        for (const Launch& launch : phases.back())
            launches.emplace_back(launch).overlaps = &launch != phases.back().data();
    }
}

int MatmulLowering::tile_rows(const MatmulJob& job) const {
    return matrix_units != nullptr && MatrixUnits::takes(job) ? matrix_units->routed_tile_rows(job) : kMatmulTileRows;
}

}  // namespace reprise::gpu
