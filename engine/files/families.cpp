#include "engine/files/families.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "engine/files/errors.h"

namespace reprise {
namespace {

using Names = std::vector<TensorName>;

Names join(std::initializer_list<Names> lists) {
    Names all;
    for (const Names& list : lists) all.insert(all.end(), list.begin(), list.end());
    return all;
}

Names model_tensors(Transform norm) {
    return {{"token_embd.weight", "embed_tokens.weight"},
            {"output_norm.weight", "norm.weight", norm},
            {"output.weight", "lm_head.weight"}};
}

Names layer_norms(const std::string& second, Transform norm) {
    return {{"attn_norm.weight", "input_layernorm.weight", norm}, {second, "post_attention_layernorm.weight", norm}};
}

Names head_norms(Transform norm) {
    return {{"attn_q_norm.weight", "self_attn.q_norm.weight", norm},
            {"attn_k_norm.weight", "self_attn.k_norm.weight", norm}};
}

std::vector<Family> make_families() {
    using enum Transform;
    const Names attention = {
        {"attn_q.weight", "self_attn.q_proj.weight"},
        {"attn_k.weight", "self_attn.k_proj.weight"},
        {"attn_v.weight", "self_attn.v_proj.weight"},
        {"attn_output.weight", "self_attn.o_proj.weight"},
    };
    const Names ffn = {
        {"ffn_gate.weight", "mlp.gate_proj.weight"},
        {"ffn_up.weight", "mlp.up_proj.weight"},
        {"ffn_down.weight", "mlp.down_proj.weight"},
    };
    const Names delta = {
        {"attn_qkv.weight", "linear_attn.in_proj_qkv.weight"}, {"attn_gate.weight", "linear_attn.in_proj_z.weight"},
        {"ssm_alpha.weight", "linear_attn.in_proj_a.weight"},  {"ssm_beta.weight", "linear_attn.in_proj_b.weight"},
        {"ssm_a", "linear_attn.A_log", kNegatedExp},           {"ssm_dt.bias", "linear_attn.dt_bias"},
        {"ssm_conv1d.weight", "linear_attn.conv1d.weight"},    {"ssm_norm.weight", "linear_attn.norm.weight"},
        {"ssm_out.weight", "linear_attn.out_proj.weight"},
    };
    const Names draft = {
        {"nextn.eh_proj.weight", "fc.weight"},
        {"nextn.enorm.weight", "pre_fc_norm_embedding.weight", kAddOne},
        {"nextn.hnorm.weight", "pre_fc_norm_hidden.weight", kAddOne},
        {"nextn.shared_head_norm.weight", "norm.weight", kAddOne},
        {"nextn.embed_tokens.weight", "embed_tokens.weight"},
        {"nextn.shared_head_head.weight", "shared_head.head.weight"},
    };
    const Names plain_layer = join({layer_norms("ffn_norm.weight", kNone), attention, ffn});
    return {
        {.architecture = "qwen35",
         .model_types = {"qwen3_5", "qwen3_5_text"},
         .model_tensors = model_tensors(kAddOne),
         .layer_tensors =
             join({layer_norms("post_attention_norm.weight", kAddOne), attention, head_norms(kAddOne), delta, ffn}),
         .draft_tensors = draft,
         .hybrid = true,
         .default_head_size = 256,
         .default_rotary_share = 0.25},
        {.architecture = "qwen3",
         .model_types = {"qwen3"},
         .model_tensors = model_tensors(kNone),
         .layer_tensors = join({plain_layer, head_norms(kNone)}),
         .default_head_size = 128},
        {.architecture = "llama",
         .model_types = {"llama"},
         .model_tensors = model_tensors(kNone),
         .layer_tensors = plain_layer,
         .gguf_rope_pairs = RopePairs::kNeighbours},
    };
}

// The family among whose `names_of` is `name`.
template <class NamesOf>
const Family& find_family(std::string_view what, std::string_view name, NamesOf names_of) {
    static const std::vector<Family> kFamilies = make_families();
    std::vector<std::string_view> known;
    for (const Family& family : kFamilies) {
        for (const std::string_view candidate : names_of(family)) {
            if (candidate == name) return family;
            known.push_back(candidate);
        }
    }
    fail("{} '{}' is not supported (supported: {})", what, name, fmt::join(known, ", "));
}

}  // namespace

std::vector<TensorName> Family::tensor_names(const ModelConfig& config) const {
    Names all = model_tensors;
    const auto add = [&all](const Names& names, int block, const std::string& prefix) {
        for (const TensorName& name : names) {
            all.push_back({fmt::format("blk.{}.{}", block, name.gguf), prefix + name.safetensors, name.transform});
        }
    };
    for (int layer = 0; layer < config.layers; ++layer) add(layer_tensors, layer, fmt::format("layers.{}.", layer));
    if (config.has_draft_block) {
        add(layer_tensors, config.layers, "mtp.layers.0.");
        add(draft_tensors, config.layers, "mtp.");
    }
    return all;
}

void Family::refuse_tensor(const std::string& name, const ModelConfig& config) const {
    fail("tensor {} is not supported: it is no part of a {}-layer {} model", name, config.layers, architecture);
}

const Family& family_of_architecture(std::string_view architecture) {
    return find_family("architecture", architecture, [](const Family& f) { return std::vector{f.architecture}; });
}

const Family& family_of_model_type(std::string_view model_type) {
    return find_family("model_type", model_type, [](const Family& f) { return f.model_types; });
}

}  // namespace reprise
