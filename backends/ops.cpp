#include "backends/ops.h"

#include "backends/gpu/kernels/experts.h"
#include "backends/gpu/kernels/params.h"
#include "backends/program.h"

namespace reprise {
namespace {

std::span<const float> weight_of(const std::optional<RmsNorm>& norm) {
    return norm ? std::span(norm->weight) : std::span<const float>();
}

SizeLimit head_size_limit(const AttentionShape& shape) {
    return {"the attention head size", shape.head_size, kSizeMultiple, gpu::kMaxHeadSize};
}

}  // namespace

OpInfo EmbedOp::describe(const Program& /*program*/) const {
    return {.writes = {out}, .matrices = {table}};
}

OpInfo NormOp::describe(const Program& program) const {
    OpInfo info{.reads = {in}, .writes = {out}, .vectors = {norm.weight}};
    if (program.width(out) > program.width(in)) info.reads.push_back(out);
    return info;
}

OpInfo LayerNormOp::describe(const Program& /*program*/) const {
    return {.reads = {in}, .writes = {out}, .vectors = {norm.weight, norm.bias}};
}

OpInfo MatmulOp::describe(const Program& /*program*/) const {
    OpInfo info{.reads = {in}, .vectors = {weight_of(norm)}};
    info.limits.push_back(
        {"the number of projections in one op", static_cast<int>(projections.size()), 1, INT_MAX, kMaxProjections});
    for (const Projection& projection : projections) {
        if (accumulate) info.reads.push_back(projection.out);
        info.writes.push_back(projection.out);
        info.matrices.push_back(projection.weights);
        if (projection.gate) info.matrices.push_back(*projection.gate);
    }
    return info;
}

OpInfo GatedAddOp::describe(const Program& /*program*/) const {
    return {.reads = {in, gate, out}, .writes = {out}};
}

OpInfo ExpertsOp::describe(const Program& program) const {
    return {.reads = {in, scores, out},
            .writes = {out},
            .matrices = {gate, up, down},
            .vectors = {norm.weight},
            .limits = {{"an expert's width", program.matrices[down].cols, 2 * kSizeMultiple},
                       {"the width of a model with experts", static_cast<int>(program.width(out)), 2 * kSizeMultiple},
                       {"the number of experts", static_cast<int>(program.width(scores)), 1, gpu::kMaxExperts},
                       {"the number of experts for each token", used, 1, gpu::kMaxUsedExperts}}};
}

OpInfo DeltaRuleOp::describe(const Program& /*program*/) const {
    const size_t channels = shape.conv_channels();
    const size_t heads = shape.value_heads;
    return {.reads = {qkv, gate, decay, strength},
            .writes = {out},
            .vectors = {weights.conv, weights.decay_rate, weights.decay_bias, weights.norm.weight},
            .state_floats = (shape.conv_taps - 1) * channels + heads * shape.key_size * shape.value_size,
            .record_floats = channels + 2 * heads,
            .limits = {{"the DeltaNet key size", shape.key_size, kSizeMultiple, gpu::kMaxDeltaSize},
                       {"the DeltaNet value size", shape.value_size, kSizeMultiple, gpu::kMaxDeltaSize},
                       {"the length of DeltaNet's convolution", shape.conv_taps, 1, gpu::kMaxConvTaps}}};
}

OpInfo ShiftOp::describe(const Program& program) const {
    return {.reads = {in}, .writes = {out}, .state_floats = program.width(in), .record_floats = program.width(in)};
}

OpInfo MixOp::describe(const Program& program) const {
    OpInfo info{.reads = {in}, .state_floats = program.width(in), .record_floats = program.width(in)};
    info.limits.push_back({"the number of mixes in one op", static_cast<int>(mixes.size()), 1, INT_MAX, kMaxMixes});
    for (const Mix& mix : mixes) {
        info.writes.push_back(mix.out);
        info.vectors.emplace_back(mix.share);
    }
    return info;
}

OpInfo Wkv4Op::describe(const Program& program) const {
    return {.reads = {receptance, key, value},
            .writes = {out},
            .vectors = {decay, bonus},
            .state_floats = 3 * program.width(key),
            .record_floats = 2 * program.width(key)};
}

OpInfo Wkv7Op::describe(const Program& program) const {
    // The vectors are in the order of gpu::kDecayBias and the constants that follow it.
    OpInfo info{.reads = {receptance, key, value, decay, rate, gate},
                .writes = {out},
                .vectors = {weights.decay_bias, weights.rate_bias, weights.removal_scale, weights.rate_share,
                            weights.bonus, weights.norm.weight, weights.norm.bias},
                .state_floats = program.width(key) * head_size,
                .record_floats = 4 * program.width(key),
                .limits = {{"the RWKV head size", head_size, kSizeMultiple, gpu::kMaxWkvSize}}};
    if (residual) {
        info.reads.insert(info.reads.end(), {residual->first, residual->share});
        info.vectors.emplace_back(residual->share_bias);
    }
    return info;
}

OpInfo StoreKvOp::describe(const Program& /*program*/) const {
    return {.reads = {keys, values},
            .vectors = {weight_of(key_norm), shape.rope_frequencies},
            .page_bytes = shape.slice_bytes(),
            .writes_page = true,
            .limits = {head_size_limit(shape)}};
}

OpInfo AttendOp::describe(const Program& /*program*/) const {
    return {.reads = {queries},
            .writes = {out},
            .vectors = {weight_of(query_norm), shape.rope_frequencies},
            .page_bytes = shape.slice_bytes(),
            .limits = {head_size_limit(shape)}};
}

}  // namespace reprise
