#include "backends/cuda/tensor_cores.h"

#include "backends/cuda/kernels/tensor_sizes.h"

namespace reprise::cuda {
namespace {

using namespace gpu;

// With fewer rows, the time goes to reading memory, which the shared kernels spread over more of the GPU.
constexpr int kLeastMatmulBucket = 32;
constexpr int kLeastAttendBucket = 64;
// Tiles of 64 tokens unpack the weights less often, but are worth it only if there are about as many as
// multiprocessors.
constexpr int kLeastWideTiles = 96;
// How many slots the average expert must have for tiles of 16, and of 64.
constexpr int kLeastNarrowSlots = 4;
constexpr int kLeastWideSlots = 32;

std::optional<UnitKernel> experts_kernel(const Routing& routing, bool floats) {
    const int slots = routing.slots() / routing.experts;
    if (routing.bucket < kLeastMatmulBucket || slots < kLeastNarrowSlots) return {};
    if (floats) return {{"tensor_experts_floats", 64}};
    return slots >= kLeastWideSlots ? UnitKernel{"tensor_experts_64", 64} : UnitKernel{"tensor_experts_16", 16};
}

}  // namespace

std::optional<UnitKernel> TensorCores::kernel_for(const MatmulJob& job, const Product& product) const {
    const bool floats = product.weights.holds_floats();
    if (job.cols % 32 != 0 || (product.gate && product.gate->holds_floats() != floats)) return {};
    if (job.routing) return experts_kernel(*job.routing, floats);
    if (job.bucket < kLeastMatmulBucket) return {};
    if (floats) return {{"tensor_matmul_floats", 64}};
    const bool wide = unit_bands(job, product) * (job.bucket / 64) >= kLeastWideTiles;
    return wide ? UnitKernel{"tensor_matmul_64", 64} : UnitKernel{"tensor_matmul_16", 16};
}

bool TensorCores::attend(const AttendParams& params, int bucket, std::vector<Launch>& launches) const {
    const char* kernel = nullptr;
    if (params.head_size == 64) kernel = "tensor_attend_64";
    if (params.head_size == 128) kernel = "tensor_attend_128";
    if (params.head_size == 256) kernel = "tensor_attend_256";
    if (kernel == nullptr || bucket < kLeastAttendBucket || params.heads / params.kv_heads > kTensorQueries)
        return false;
    launches.emplace_back(kernel, Grid{bucket, params.kv_heads}, params);
    return true;
}

}  // namespace reprise::cuda
