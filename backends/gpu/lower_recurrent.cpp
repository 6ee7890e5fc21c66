// The launches of ops that have a state.
#include <algorithm>

#include "backends/gpu/kernels/recurrences.h"
#include "backends/gpu/lowering.h"

namespace reprise::gpu {
namespace {

static_assert(kMostMixes == kMaxMixes);

// Kernels loop over any sequences beyond these.
Grid for_each_sequence(int groups, int bucket) {
    return {groups, std::min(bucket, 128)};
}

// The launch that prepares steps writes to the scratch, and those after it read from there.
template <class Params>
Params writing_to(Address scratch, Params params) {
    params.target = scratch;
    return params;
}

template <class Params>
Params reading_from(Address scratch, Params params) {
    params.history.source = scratch;
    return params;
}

}  // namespace

// A team of threads for each of a step's vectors. The bucket does not count replayed steps: kernels loop over any more.
Grid Lowering::for_each_step(int team, int vectors) const {
    const int steps = bucket_ + model_.limits.prepared_steps() - model_.limits.rows;
    return {groups_for(steps, kPrepareThreads / team), vectors};
}

// Workgroups that loop over the `groups` parts of each sequence.
Grid Lowering::for_each_scan(int groups) const {
    return {std::min(bucket_ * groups, model_.device.busy_groups)};
}

History Lowering::history(ValueId in, int window, RecurrentSlice slice) const {
    return {value(in), width(in), window, static_cast<int>(sizeof(float) * slice.state),
            static_cast<int>(sizeof(float) * slice.record)};
}

void Lowering::remember(const RecurrentParams& params, std::initializer_list<ValueId> inputs) {
    launches_.emplace_back("remember", for_each_sequence(groups_for(params.history.width / 4, 128), bucket_), params);
    const std::span<const Op> matmuls = ops_.subspan(1, independent_matmuls(ops_.subspan(1)));
    overlap_matmuls_ = !matmuls.empty();
    for (const Op& op : matmuls) {
        for (const Projection& projection : std::get<MatmulOp>(op).projections) {
            if (std::ranges::count(inputs, projection.out) > 0) overlap_matmuls_ = false;
        }
    }
}

void Lowering::add(const DeltaRuleOp& op) {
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
                                 .tiled = op.shape.head_order == HeadOrder::kTiled,
                                 .many_heads = many_heads(model_.device)};
    const int heads = op.shape.value_heads;
    const Grid columns = for_each_scan(heads * groups_for(op.shape.value_size, kDeltaColumns));
    const Address scratch = model_.workspace.scratch();
    switch (path_) {
        case RecurrencePath::kWholeHeads:
            launches_.emplace_back("delta_rule_whole", for_each_scan(heads), params);
            break;
        case RecurrencePath::kFused: launches_.emplace_back("delta_rule", columns, params); break;
        case RecurrencePath::kPrepared:
            launches_.emplace_back("delta_prepare", for_each_step(4, 2 * op.shape.key_heads + heads),
                                   writing_to(scratch, params));
            launches_.emplace_back("delta_scan", columns, reading_from(scratch, params));
            break;
    }
    if (path_ != RecurrencePath::kWholeHeads) {
        const int teams = 256 / std::min(model_.device.lanes, kDeltaTeam);
        launches_.emplace_back("delta_output", Grid{groups_for(bucket_ * heads, teams)}, params);
    }
    remember(params, {op.qkv, op.decay, op.strength});
}

void Lowering::add(const ShiftOp& op) {
    const RecurrentParams params{pass_, history(op.in, 1, op.slice), value(op.out)};
    launches_.emplace_back("shift", Grid{bucket_}, params);
    remember(params, {op.in});
}

// A MixOp that follows shares the launch, unless some workgroup would overwrite what another has yet to norm.
void Lowering::add(const LayerNormOp& op) {
    const auto* next = peek<MixOp>();
    const bool joins = next != nullptr && next->in == op.out && op.in != op.out &&
                       std::ranges::count(next->mixes, op.in, &Mix::out) == 0;
    if (joins) ops_ = ops_.subspan(1);
    mix(&op, joins ? next : nullptr);
}

void Lowering::add(const MixOp& op) {
    mix(nullptr, &op);
}

void Lowering::mix(const LayerNormOp* norm, const MixOp* mixes) {
    MixParams params{pass_};
    if (norm != nullptr) {
        params.history = history(norm->out, 0, {});
        params.raw = value(norm->in);
        params.norm = model_.weights[norm->norm.weight];
        params.epsilon = norm->norm.epsilon;
    }
    if (mixes != nullptr) {
        params.history = history(mixes->in, 1, mixes->slice);
        params.shares = model_.weights[mixes->mixes.front().share];
        for (const Mix& one : mixes->mixes) params.targets[params.count++] = value(one.out);
    }
    launches_.emplace_back("mix", Grid{bucket_}, params);
    if (mixes != nullptr) remember({pass_, params.history}, {mixes->in});
}

void Lowering::add(const Wkv4Op& op) {
    launches_.emplace_back("wkv4", for_each_sequence(groups_for(width(op.key), 64), bucket_),
                           Wkv4Params{pass_, history(op.key, 0, op.slice), value(op.value), value(op.receptance),
                                      model_.weights[op.decay], value(op.out)});
}

void Lowering::add(const Wkv7Op& op) {
    const Wkv7Params params{.pass = pass_,
                            .history = history(op.key, 0, op.slice),
                            .value = value(op.value),
                            .decay = value(op.decay),
                            .rate = value(op.rate),
                            .receptance = value(op.receptance),
                            .gate = value(op.gate),
                            .first_value = op.residual ? value(op.residual->first) : 0,
                            .first_share = op.residual ? value(op.residual->share) : 0,
                            .weights = model_.weights[op.weights.decay_bias],
                            .target = value(op.out),
                            .epsilon = op.weights.norm.epsilon,
                            .head_size = op.head_size};
    const int heads = width(op.key) / op.head_size;
    const bool small = op.head_size <= 64;
    if (path_ != RecurrencePath::kPrepared) {
        launches_.emplace_back(small ? "wkv7_64" : "wkv7_128", for_each_sequence(heads, bucket_), params);
        return;
    }
    const Address scratch = model_.workspace.scratch();
    const int team = std::min(model_.device.lanes, WKV_TEAM(op.head_size));
    launches_.emplace_back("wkv7_prepare", for_each_step(team, heads), writing_to(scratch, params));
    launches_.emplace_back(small ? "wkv7_scan_64" : "wkv7_scan_128", for_each_scan(width(op.key) / kWkvScanRows),
                           reading_from(scratch, params));
    launches_.emplace_back("wkv7_output", Grid{groups_for(bucket_, kPrepareThreads / team), heads},
                           reading_from(scratch, params));
}

}  // namespace reprise::gpu
