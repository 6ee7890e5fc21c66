#include "backends/cuda/tensor_cores.h"

#include <algorithm>
#include <bit>
#include <span>

#include "backends/cuda/kernels/tensor_sizes.h"

namespace reprise::cuda {
namespace {

using namespace gpu;

constexpr int kNarrowRows = 16;
constexpr size_t kSpareBytes = size_t{48} << 10;  // that a multiprocessor gets through in the time of a launch
constexpr int kLeastWideSeats = 32;               // that the average expert has

// Rows of weights for each multiprocessor. With that many, a product needs no segments, and so can take the widest
// tiles.
constexpr int kEnoughWeightRows = 64;
// For one row, a multiprocessor can run 20 warps, each with a segment of 16 rows of weights.
constexpr int kBusyWeightRows = 320;
// Wide tiles pay at the end of each segment.
constexpr int kLeastSegmentCols = 512;

// From the job's shape and the device alone, and never from its bucket: this decides the bits. Experts are many, so
// they need only one.
int segments_of(const MatmulJob& job, int multiprocessors) {
    if (job.routing || job.weight_rows() >= kEnoughWeightRows * multiprocessors) return 1;
    const int wanted = std::min(kBusyWeightRows * multiprocessors / job.weight_rows(), job.cols / kLeastSegmentCols);
    return static_cast<int>(std::bit_floor<unsigned>(std::clamp(wanted, 1, kMostSegments)));
}

struct WideKernel {
    std::string_view name;
    int tile_rows;
    int resident;      // workgroups on one multiprocessor
    double step_time;  // for 128 columns, in microseconds, as on an H100
    bool takes_turns;  // a workgroup can take several segments
    int least_bucket;
};

constexpr WideKernel kWarpKernels[] = {{"tensor_matmul", 64, 2, 1.5, true, 1}};
constexpr WideKernel kWarpgroupKernels[] = {{"warpgroup_matmul_64", 64, 2, 1.2, false, 1},
                                            {"warpgroup_matmul_128", 128, 1, 1, true, 1},
                                            {"warpgroup_matmul_256", 256, 1, 1.8, false, 256}};
// Their times follow from the peak rate of an RTX 4090.
constexpr WideKernel kInt8Kernels[] = {{"int8_matmul_64", 64, 1, 0.6, true, 1},
                                       {"int8_matmul_128", 128, 1, 1, true, 1}};

struct WideChoice {
    const WideKernel* kernel;
    int splits;
};

int blocks_of(const MatmulJob& job, const Product& product) {
    return groups_for(job.info(product.weights, 0, 0).rows, product.gate ? kBlockRows / 2 : kBlockRows);
}

// Splitting the columns keeps more multiprocessors busy, but the parts go through memory. No bit depends on the choice.
WideChoice quickest(const MatmulJob& job, std::span<const WideKernel> kernels, int segments, int multiprocessors) {
    constexpr double kStartTime = 3;
    constexpr double kTurnSteps = 0.3;
    constexpr double kFinishTime = 2;
    constexpr double kSumsInTime = 4e5;
    int blocks = 0;
    for (const Product& product : job.products) blocks += blocks_of(job, product);
    const auto time_of = [&](const WideChoice& choice) {
        const auto [kernel, splits] = choice;
        const int groups = blocks * job.tiles(kernel->tile_rows) * splits;
        const double steps = (1.0 * groups_for(job.cols, kStepCols) + kTurnSteps * (segments - splits)) / splits;
        const double sums = 1.0 * splits * job.weight_rows() * job.bucket;
        return groups_for(groups, kernel->resident * multiprocessors) * (steps * kernel->step_time + kStartTime) +
               (splits > 1 ? kFinishTime + sums / kSumsInTime : 0);
    };
    std::vector<WideChoice> choices;
    for (const WideKernel& kernel : kernels) {
        for (int splits = 1; splits <= segments; splits *= 2) {
            const bool fits = splits == 1 || sizeof(float) * splits * job.weight_rows() * job.bucket <= job.parts_bytes;
            if (fits && job.bucket >= kernel.least_bucket && (kernel.takes_turns || splits == segments)) {
                choices.push_back({&kernel, splits});
            }
        }
    }
    return std::ranges::min(choices, {}, time_of);
}

// What a job has for its quantised weights, and for those of floats.
template <class T>
struct ByWeights {
    T quantized;
    T floats;

    [[nodiscard]] const T& of(const Product& product) const { return product.holds_floats() ? floats : quantized; }
};

// Appends the launches that round the input. `order` is that of halves.
ByWeights<RoundParams> round_inputs(MatmulJob job, bool int8, int order, std::vector<Launch>& launches) {
    const RoundParams first = round_rows(job, order, launches);
    if (!int8 || !job.has_weights(false)) return {first, first};
    launches.back().kernel = "int8_rows";
    if (!job.has_weights(true)) return {first, first};
    job.scratch += rounded_bytes(job.bucket, job.cols);
    const RoundParams second = round_rows(job, order, launches);
    launches.back().overlaps = true;
    return {first, second};
}

}  // namespace

int TensorCores::routed_tile_rows(const MatmulJob& job) const {
    return job.routing && job.routing->seats() >= kLeastWideSeats * job.routing->experts && !job.is_alone()
               ? kWarpKernels[0].tile_rows
               : kNarrowRows;
}

void TensorCores::matmul(const MatmulJob& job, std::vector<Launch>& launches) const {
    const int segments = segments_of(job, multiprocessors_);
    if ((job.routing ? routed_tile_rows(job) : job.bucket) > kNarrowRows) return add_wide(job, segments, launches);
    const bool alone = job.suits_single_rows(kSpareBytes * multiprocessors_) && job.cols <= kMaxFusedCols;
    const auto kernel = [&](std::string_view name, Address source, Address norm) {
        return ProductKernel{.name = name,
                             .source = source,
                             .norm = norm,
                             .tile_rows = alone ? 1 : kNarrowRows,
                             .block_rows = kBlockRows,
                             .depth = segments};
    };
    if (alone) {
        return add_products(job, kernel(int8_ ? "int8_matmul_1" : "narrow_matmul_1", job.in, job.norm),
                            kernel("narrow_matmul_1", job.in, job.norm), launches);
    }
    const auto [quantized, floats] = round_inputs(job, int8_, kByEights, launches);
    add_products(job, kernel(int8_ ? "int8_matmul_16" : "narrow_matmul_16", quantized.target, quantized.factors),
                 kernel("narrow_matmul_16", floats.target, floats.factors), launches);
}

void TensorCores::add_wide(const MatmulJob& job, int segments, std::vector<Launch>& launches) const {
    const bool tiled = warpgroups_ && !job.routing && job.cols % kStepCols == 0;
    const WideChoice f16 = quickest(job, tiled ? std::span<const WideKernel>(kWarpgroupKernels) : kWarpKernels,
                                    segments, multiprocessors_);
    // Routed tiles have 64 rows.
    const auto int8_kernels = std::span(kInt8Kernels).first(job.routing ? 1 : 2);
    const ByWeights<WideChoice> choices{int8_ ? quickest(job, int8_kernels, segments, multiprocessors_) : f16, f16};
    const ByWeights<RoundParams> inputs = round_inputs(job, int8_, tiled ? f16.kernel->tile_rows : kInGroups, launches);
    WideMatmulParams params{.pass = job.tile_source(), .cols = job.cols};
    for (int i = 0; i <= segments; ++i) params.first_steps[i] = groups_for(job.cols, kStepCols) * i / segments;

    for (const std::vector<Product>& phase : job.phases()) {
        std::vector<Launch> finishes;
        params.parts = job.parts;
        for (const Product& product : phase) {
            const DeviceMatrix gate = product.gate.value_or(DeviceMatrix{});
            const auto [kernel, splits] = choices.of(product);
            params.source = inputs.of(product).target;
            params.factors = inputs.of(product).factors;
            params.splits = splits;
            params.turns = segments / splits;
            params.product = job.info(product.weights, product.out, job.flags(product));
            params.gate = gate.address;
            const Grid grid{job.tiles(kernel->tile_rows), blocks_of(job, product), splits};
            Launch& launch = launches.emplace_back(kernel->name, grid, params);
            launch.overlaps = &product != phase.data();
            launch.bytes = job.bytes_read(product.weights) + job.bytes_read(gate);
            if (splits == 1) continue;
            finishes.emplace_back("tensor_finish", Grid{job.bucket, groups_for(params.product.rows, 256)}, params);
            finishes.back().overlaps = finishes.size() > 1;
            params.parts += sizeof(float) * splits * job.bucket * (product.weights.rows + gate.rows);
        }
        launches.insert(launches.end(), finishes.begin(), finishes.end());
    }
}

bool TensorCores::experts_of_one_row(const MatmulJob& up, const MatmulJob& down, const ExpertsParams& params,
                                     std::vector<Launch>& launches) const {
    const int down_inputs = params.used * groups_for(down.cols, kPaddedCols) * kPaddedCols;
    if (int8_ || !takes(up) || !takes(down) || up.phases().size() > 1 ||
        std::max(up.cols, down_inputs) > kMostExpertInputs) {
        return false;
    }
    for (const MatmulJob* job : {&up, &down}) {
        const Product& product = job->products[0];
        const DeviceMatrix gate = product.gate.value_or(DeviceMatrix{});
        const NarrowExpertsParams own{
            .source = job->in,
            .norm = job->norm,
            .gate = gate.address,
            .scores = params.scores,
            .choices = params.choices,
            .shared_results = params.shared_results,
            .shared_gates = params.shared_gates,
            .product = job->info(product.weights, job == &up ? product.out : params.target, 0),
            .epsilon = job->epsilon,
            .cols = job->cols,
            .experts = params.experts,
            .used = params.used};
        const Grid grid =
            job == &up ? Grid{params.used, blocks_of(up, product)} : Grid{1, groups_for(own.product.rows, 16)};
        launches.emplace_back("narrow_experts", grid, own).bytes =
            job->bytes_read(product.weights) + job->bytes_read(gate);
    }
    return true;
}

std::string_view TensorCores::attention_kernel(const AttentionShape& shape) const {
    constexpr std::string_view kNames[2][3] = {{"tensor_attend_64", "tensor_attend_128", "tensor_attend_256"},
                                               {"tensor_attend_q8_64", "tensor_attend_q8_128", "tensor_attend_q8_256"}};
    return kNames[shape.kv_type == KvType::kQ8][shape.head_size / 128];
}

}  // namespace reprise::cuda
