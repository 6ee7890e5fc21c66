#include "backends/cuda/tensor_cores.h"

#include <algorithm>

#include "backends/backend.h"
#include "backends/cuda/kernels/tensor_params.h"
#include "backends/gpu/kernels/params.h"
#include "backends/gpu/weights.h"

namespace reprise::cuda {
namespace {

using namespace gpu;

// With fewer rows, the time goes to reading memory, which the shared kernels spread over more of the GPU.
constexpr int kLeastMatmulBucket = 32;
constexpr int kLeastAttendBucket = 64;
// Tiles of 64 tokens unpack the weights less often, but are worth it only if there are about as many as
// multiprocessors.
constexpr int kLeastWideTiles = 96;

static_assert(kPageTokens == 64, "tensor_attend.kernel knows this");

bool holds_floats(const DeviceMatrix& matrix) {
    return (matrix.format & kBitsMask) >= 16;
}

Launch product_launch(const MatmulJob& job, const Product& product) {
    const DeviceMatrix& weights = product.weights;
    const DeviceMatrix gate = product.gate.value_or(DeviceMatrix{});
    const int bands = groups_for(weights.rows, product.gate ? kTensorWeightRows / 2 : kTensorWeightRows);
    const bool floats = holds_floats(weights);
    const bool wide = floats || (job.bucket >= 64 && bands * (job.bucket / 64) >= kLeastWideTiles);
    const char* quantized_kernel = wide ? "tensor_matmul_64" : "tensor_matmul_16";
    return {floats ? "tensor_matmul_floats" : quantized_kernel, Grid{groups_for(job.bucket, wide ? 64 : 16), bands},
            TensorMatmulParams{.pass = job.pass,
                               .source = job.scratch,
                               .weights = weights.address,
                               .gate = gate.address,
                               .target = product.out,
                               .format = weights.format,
                               .gate_format = gate.format,
                               .rows = weights.rows,
                               .cols = job.cols,
                               .target_stride = stride_of(weights.rows),
                               .accumulate = job.accumulate ? 1 : 0}};
}

}  // namespace

bool TensorCores::matmul(const MatmulJob& job, std::vector<Launch>& launches) const {
    const auto is_mixed = [](const Product& product) {
        return product.gate && holds_floats(*product.gate) != holds_floats(product.weights);
    };
    if (job.bucket < kLeastMatmulBucket || job.cols % 32 != 0 || std::ranges::any_of(job.products, is_mixed)) {
        return false;
    }
    launches.push_back(halves_of_input(job));
    for (const Product& product : job.products) {
        launches.push_back(product_launch(job, product));
        launches.back().bytes = bytes_of(product.weights) + (product.gate ? bytes_of(*product.gate) : 0);
        launches.back().overlaps = &product != &job.products.front();
    }
    return true;
}

bool TensorCores::attend(const AttendJob& job, std::vector<Launch>& launches) const {
    const char* kernel = nullptr;
    if (job.head_size == 64) kernel = "tensor_attend_64";
    if (job.head_size == 128) kernel = "tensor_attend_128";
    if (job.head_size == 256) kernel = "tensor_attend_256";
    if (kernel == nullptr || job.bucket < kLeastAttendBucket || job.heads / job.kv_heads > kTensorQueries) return false;
    launches.emplace_back(kernel, Grid{job.bucket, job.kv_heads},
                          TensorAttendParams{job.pass, job.queries, job.gates, job.out, job.heads, job.kv_heads,
                                             job.first_position, job.slice_bytes});
    return true;
}

}  // namespace reprise::cuda
