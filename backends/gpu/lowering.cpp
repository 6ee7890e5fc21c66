#include "backends/gpu/lowering.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/lower_matmul.h"
#include "backends/step_rules.h"

namespace reprise::gpu {
namespace {

static_assert(kPagePositions == kPageTokens);

// Kernels loop over any sequences beyond these.
constexpr int kMostSequenceGroups = 128;

// Enough workgroups of attention to fill the device.
int attend_groups(const DeviceInfo& device) {
    return device.type == DeviceType::kSoftware ? 8 : 2048;
}

int bytes_before(PageSlice slice) {
    return static_cast<int>(slice.offset * sizeof(uint16_t));
}

}  // namespace

void check_limits(const Program& program) {
    check_shapes(program);
    const auto check = [](int size, int most, const std::string& what) {
        if (size > most) refuse_size(what, size, "more than the " + std::to_string(most) + " that GPUs take");
    };
    check(program.attention.head_size, kMaxHeadSize, "the attention head size");
    for (const Op& op : program.ops) {
        if (const auto* delta = std::get_if<DeltaRuleOp>(&op)) {
            check(std::max(delta->shape.key_size, delta->shape.value_size), kMaxDeltaSize, "a DeltaNet head's size");
        }
    }
}

void Lowering::add(std::span<const Op> ops) {
    for (const Op& op : ops) {
        std::visit([&](const auto& kind) { add(kind, &op == &ops.back() ? nullptr : &op + 1); }, op);
    }
}

void Lowering::add_finite_check() {
    const ValueId hidden = model_.program.hidden;
    launches_.emplace_back("finite", Grid{bucket_}, FiniteParams{pass_, value(hidden), width(hidden)});
}

void Lowering::add_logits() {
    const DeviceMatrix& head = model_.weights[model_.program.head];
    multiply(
        {.in = model_.workspace.head_input(), .cols = head.cols, .products = {{head, {}, model_.workspace.logits()}}});
}

void Lowering::add(const EmbedOp& op, const Op* /*next*/) {
    const DeviceMatrix& table = model_.weights[op.table];
    launches_.emplace_back("embed", Grid{bucket_},
                           EmbedParams{pass_, table.address, value(op.out), table.format, table.rows, table.cols});
}

void Lowering::add(const NormOp& op, const Op* /*next*/) {
    launches_.emplace_back(
        "norm", Grid{bucket_},
        NormParams{pass_, value(op.in), model_.weights[op.norm.weight], value(op.out) + sizeof(float) * op.column,
                   op.norm.epsilon, width(op.in), stride_of(width(op.out))});
}

void Lowering::add(const MatmulOp& op, const Op* /*next*/) {
    MatmulJob job{.in = value(op.in), .cols = width(op.in), .accumulate = op.accumulate};
    if (op.norm) {
        job.norm = model_.weights[op.norm->weight];
        job.epsilon = op.norm->epsilon;
    }
    for (const auto& [weights, gate, out, activation] : op.projections) {
        job.products.push_back(
            {model_.weights[weights], gate ? std::optional(model_.weights[*gate]) : std::nullopt, value(out)});
    }
    const size_t first = launches_.size();
    multiply(std::move(job));
    launches_[first].overlaps = std::exchange(overlap_matmul_, false);
}

void Lowering::multiply(MatmulJob job) {
    job.pass = pass_;
    job.bucket = bucket_;
    job.scratch = model_.workspace.scratch();
    if (model_.units == nullptr || !model_.units->matmul(job, launches_))
        lower_matmul(job, model_.device.lanes, launches_);
}

History Lowering::history(ValueId in, int window, RecurrentSlice slice) const {
    return {value(in), width(in), window, static_cast<int>(sizeof(float) * slice.state),
            static_cast<int>(sizeof(float) * slice.record)};
}

void Lowering::remember(const RecurrentParams& params) {
    const Grid grid{groups_for(params.history.width / 4, 128), std::min(bucket_, kMostSequenceGroups)};
    launches_.emplace_back("remember", grid, params);
}

void Lowering::add(const DeltaRuleOp& op, const Op* next) {
    const Weights& weights = model_.weights;
    const RecurrentParams params{.pass = pass_,
                                 .history = history(op.qkv, op.shape.conv_taps - 1, op.slice),
                                 .target = value(op.out),
                                 .decay = value(op.decay),
                                 .strength = value(op.strength),
                                 .gate = value(op.gate),
                                 .conv = weights[op.weights.conv],
                                 .decay_rate = weights[op.weights.decay_rate],
                                 .decay_bias = weights[op.weights.decay_bias],
                                 .norm = weights[op.weights.norm.weight],
                                 .epsilon = op.weights.norm.epsilon,
                                 .key_heads = op.shape.key_heads,
                                 .value_heads = op.shape.value_heads,
                                 .key_size = op.shape.key_size,
                                 .value_size = op.shape.value_size,
                                 .tiled = op.shape.head_order == HeadOrder::kTiled};
    launches_.emplace_back("delta_rule", Grid{op.shape.value_heads, std::min(bucket_, kMostSequenceGroups)}, params);
    remember(params);
    const auto* matmul = std::get_if<MatmulOp>(next);
    overlap_matmul_ = matmul != nullptr && std::ranges::none_of(matmul->projections, [&](const Projection& one) {
                          return one.out == op.qkv || one.out == op.decay || one.out == op.strength;
                      });
}

void Lowering::add(const ShiftOp& op, const Op* /*next*/) {
    const RecurrentParams params{pass_, history(op.in, 1, op.slice), value(op.out)};
    launches_.emplace_back("shift", Grid{bucket_}, params);
    remember(params);
}

void Lowering::rotate(const StoreKvOp* store, const AttendOp* attend) {
    const AttentionShape& shape = model_.program.attention;
    RopeParams params{.pass = pass_,
                      .frequencies = model_.weights[shape.rope_frequencies],
                      .target = model_.workspace.scratch(),
                      .head_size = shape.head_size,
                      .pairs = static_cast<int>(shape.rope_frequencies.size()),
                      .neighbours = shape.rope_pairs == RopePairs::kNeighbours};
    const auto set_norm = [&](const std::optional<RmsNorm>& norm, Address& weight, float& epsilon) {
        weight = norm ? model_.weights[norm->weight] : 0;
        epsilon = norm ? norm->epsilon : 1;
    };
    if (store != nullptr) {
        params.keys = value(store->keys);
        params.values = value(store->values);
        params.kv_heads = shape.kv_heads;
        params.slice_bytes = bytes_before(store->slice);
        set_norm(store->key_norm, params.key_norm, params.key_epsilon);
    }
    if (attend != nullptr) {
        params.queries = value(attend->queries);
        params.heads = shape.heads;
        params.query_stride = shape.head_size * (attend->gated ? 2 : 1);
        set_norm(attend->query_norm, params.query_norm, params.query_epsilon);
    }
    launches_.emplace_back(
        "rope", Grid{bucket_, groups_for(params.heads + 2 * params.kv_heads, 128 / model_.device.lanes)}, params);
}

void Lowering::add(const StoreKvOp& op, const Op* next) {
    if (std::get_if<AttendOp>(next) != nullptr) {
        unstored_ = &op;
    } else {
        rotate(&op, nullptr);
    }
}

void Lowering::add(const AttendOp& op, const Op* /*next*/) {
    rotate(std::exchange(unstored_, nullptr), &op);
    const AttentionShape& shape = model_.program.attention;
    const AttendJob job{.pass = pass_,
                        .bucket = bucket_,
                        .queries = model_.workspace.scratch(),
                        .gates = op.gated ? value(op.queries) : 0,
                        .out = value(op.out),
                        .heads = shape.heads,
                        .kv_heads = shape.kv_heads,
                        .head_size = shape.head_size,
                        .first_position = op.first_position,
                        .slice_bytes = bytes_before(op.slice)};
    if (model_.units != nullptr && model_.units->attend(job, launches_)) return;

    const bool split = bucket_ <= kMaxSplitRows;
    const AttendParams params{pass_,
                              job.queries,
                              job.gates,
                              job.out,
                              split ? model_.workspace.attention_parts() : 0,
                              job.heads,
                              job.kv_heads,
                              job.head_size,
                              job.first_position,
                              job.slice_bytes};
    Grid grid{shape.kv_heads * groups_for(shape.heads / shape.kv_heads, kAttendHeads), bucket_};
    if (split) grid.z = std::min(groups_for(attend_groups(model_.device), grid.x * grid.y), kAttendParts);
    launches_.emplace_back("attend", grid, params);
    if (split) launches_.emplace_back("attend_merge", Grid{shape.heads, bucket_}, params);
}

}  // namespace reprise::gpu
