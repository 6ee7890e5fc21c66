#include "backends/vulkan/cooperative_matrices.h"

namespace reprise::vulkan {
namespace {

// With the sizes that vulkan.cmake compiles them for.
constexpr gpu::ProductKernel kOneRow{.name = "cooperative_matmul_1_lowbit", .tile_rows = 1, .block_rows = 16};
constexpr gpu::ProductKernel kNarrow{.name = "cooperative_matmul_16_lowbit", .tile_rows = 16, .block_rows = 32};
constexpr gpu::ProductKernel kWide{.name = "cooperative_matmul_64_lowbit", .tile_rows = 64, .block_rows = 128};

// For one row each workgroup measures the input, so there are only about as many as a large GPU runs at once.
constexpr int kMostMeasuringGroups = 512;
// About what a GPU reads in the time of a launch.
constexpr size_t kSpareBytes = size_t{2} << 20;

const gpu::ProductKernel& kernel_for(const gpu::MatmulJob& job) {
    if (job.suits_single_rows(kSpareBytes)) return kOneRow;
    const int rows = job.routing ? job.routing->seats() / job.routing->experts : job.bucket;
    return rows <= kNarrow.tile_rows ? kNarrow : kWide;
}

}  // namespace

void CooperativeMatrices::matmul(const gpu::MatmulJob& job, std::vector<gpu::Launch>& launches) const {
    gpu::ProductKernel kernel = kernel_for(job);
    if (kernel == kOneRow) {
        kernel.source = job.in;
        kernel.norm = job.norm;
        kernel.most_groups = kMostMeasuringGroups / job.tiles(1);
    } else {
        const gpu::RoundParams rounded = gpu::round_rows(job, gpu::kInGroups, launches);
        kernel.source = rounded.target;
        kernel.norm = rounded.factors;
    }
    gpu::add_products(job, kernel, kernel, launches);
}

int CooperativeMatrices::routed_tile_rows(const gpu::MatmulJob& job) const {
    return kernel_for(job).tile_rows;
}

std::string_view CooperativeMatrices::attention_kernel(const AttentionShape& shape) const {
    constexpr std::string_view kNames[2][3] = {
        {"cooperative_attend_64", "cooperative_attend_128", "cooperative_attend_256"},
        {"cooperative_attend_q8_64", "cooperative_attend_q8_128", "cooperative_attend_q8_256"}};
    return kNames[shape.kv_type == KvType::kQ8][shape.head_size / 128];
}

}  // namespace reprise::vulkan
