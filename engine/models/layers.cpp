#include "engine/models/layers.h"

namespace reprise {
namespace {

std::optional<RmsNorm> head_norm(const Recorder& r, AttentionKind kind, const std::string& name) {
    if (!kind.normed) return std::nullopt;
    return r.norm(name, r.config().attention.head_size);
}

// Stores keys and values, and returns whatever else was projected beside them.
std::vector<Value> project_and_store(Recorder& r, const Value& x, AttentionKind kind, PageSlice slice,
                                     std::vector<Output> outputs) {
    const int width = r.config().attention.kv_heads * r.config().attention.head_size;
    const size_t others = outputs.size();
    outputs.insert(outputs.end(), {{"attn_k", width}, {"attn_v", width}});
    std::vector<Value> values = r.project(r.normed(x, "attn_norm"), outputs);
    r.store_kv(values[others], values[others + 1], head_norm(r, kind, "attn_k_norm"), slice);
    values.resize(others);
    return values;
}

}  // namespace

void attention(Recorder& r, const Value& x, AttentionKind kind, PageSlice slice) {
    const int width = r.config().attention.heads * r.config().attention.head_size * (kind.gated ? 2 : 1);
    const Value queries = project_and_store(r, x, kind, slice, {{"attn_q", width}})[0];
    const Value mixed = r.attend(queries, {.query_norm = head_norm(r, kind, "attn_q_norm"),
                                           .gated = kind.gated,
                                           .first_position = kind.first_position,
                                           .slice = slice});
    r.accumulate(mixed, "attn_output", x);
}

void attention_keys(Recorder& r, const Value& x, AttentionKind kind, PageSlice slice) {
    project_and_store(r, x, kind, slice, {});
}

void feed_forward(Recorder& r, const Value& x, const std::string& norm) {
    r.accumulate(r.project_gated(r.normed(x, norm), "ffn_gate", {"ffn_up", r.config().ffn_width}), "ffn_down", x);
}

Value output_head(Recorder& r, const Value& x) {
    r.leave_block();
    r.normalize(x, r.norm("output_norm", x.width), x);
    r.output(x);
    return x;
}

}  // namespace reprise
