#include "tests/gpu_check/standin.h"

#include <algorithm>
#include <cmath>

#include "backends/gpu/kernels/formats.h"
#include "backends/gpu/planes.h"
#include "backends/weights/quant_layout.h"
#include "engine/self_check/random_weights.h"
#include "models/families/qwen35/equations.h"
#include "models/families/rwkv/equations.h"
#include "models/families/transformer/equations.h"

namespace reprise::test {
namespace {

struct Size {
    int width;
    int layers;
    int ffn_width;
    int vocab;
};

struct Heads {
    int queries;
    int keys;
    int delta_keys;
    int delta_values;
};

ModelConfig config_of(const std::string& architecture, const Equations& equations, Size size, LayerKind kind) {
    return {.architecture = architecture,
            .equations = &equations,
            .layers = size.layers,
            .width = size.width,
            .ffn_width = size.ffn_width,
            .vocab = size.vocab,
            .norm_epsilon = 1e-6F,
            .layer_kinds = std::vector(size.layers, kind)};
}

AttentionShape attention_of(Heads heads, int head_size) {
    AttentionShape shape{heads.queries, heads.keys, head_size};
    for (int i = 0; i < 32; ++i) shape.rope_frequencies.push_back(std::pow(1e7F, -i / 32.0F));
    return shape;
}

ModelConfig qwen35(Size size, Heads heads, ExpertShape experts = {}) {
    const FeedForward feed_forward = experts.count > 0 ? FeedForward::kExperts : FeedForward::kDense;
    ModelConfig config = config_of(experts.count > 0 ? "qwen35moe" : "qwen35", kQwen35Equations, size,
                                   {.recurrence = true, .feed_forward = feed_forward});
    for (int layer = 3; layer < size.layers; layer += 4) {
        config.layer_kinds[layer] = {.attention = true, .feed_forward = feed_forward};
    }
    config.attention = attention_of(heads, 256);
    config.experts = experts;
    config.family_settings = DeltaShape{heads.delta_keys, heads.delta_values, 128, 128, 4, HeadOrder::kTiled};
    return config;
}

ModelConfig qwen3(Size size, Heads heads) {
    ModelConfig config = config_of("qwen3", kTransformerEquations, size, {.attention = true});
    config.attention = attention_of(heads, 128);
    config.family_settings = AttentionKind{.normed = true};
    return config;
}

ModelConfig rwkv7(Size size, int decay_rank, int residual_rank, int gate_rank) {
    ModelConfig config = config_of("rwkv7", kRwkv7Equations, size, {.recurrence = true});
    config.family_settings = Rwkv7Shape{64, 64e-5F, decay_rank, decay_rank, residual_rank, gate_rank};
    return config;
}

ModelConfig rwkv4(Size size) {
    return config_of("rwkv4", kRwkv4Equations, size, {.recurrence = true});
}

// As in llama.cpp's files.
WeightType type_for(const std::string& name, WeightType usual) {
    const auto is = [&](std::initializer_list<const char*> kinds) {
        return std::ranges::any_of(kinds,
                                   [&](const char* kind) { return name.ends_with(kind + std::string(".weight")); });
    };
    if (!is_quantized(usual)) return usual;
    if (is({"ffn_gate_inp", "ffn_gate_inp_shexp"})) return WeightType::kF32;
    if (is({"_w1", "_w2", "_a1", "_a2", "_v1", "_v2", "_g1", "_g2"})) return WeightType::kF16;
    const bool sensitive = !name.starts_with("blk.") || (is({"attn_v", "attn_qkv", "ffn_down", "ffn_down_exps"}) &&
                                                         std::stoi(name.substr(4)) % 2 == 1);
    return usual == WeightType::kQ4_K && sensitive ? WeightType::kQ6_K : usual;
}

}  // namespace

std::vector<Standin> tiny_standins() {
    const Heads heads{4, 1, 1, 2};
    // Every expert is used, since rounding could tip a close choice, which no bound allows for.
    return {{"tiny Qwen3.5", qwen35({256, 4, 512, kTinyVocab}, heads)},
            {"tiny Qwen3", qwen3({256, 2, 512, kTinyVocab}, heads)},
            {"tiny Qwen3.5 MoE", qwen35({256, 2, 256, kTinyVocab}, heads, {4, 4, 256})},
            {"tiny RWKV-7", rwkv7({256, 2, 1024, kTinyVocab}, 32, 32, 64), WeightType::kQ8_0},
            {"tiny RWKV-4", rwkv4({256, 2, 1024, kTinyVocab}), WeightType::kQ8_0}};
}

std::vector<Standin> released_standins() {
    return {{"Qwen3.5 0.8B", qwen35({1024, 24, 3584, kQwenVocab}, {8, 2, 16, 16})},
            {"Qwen3.5 4B", qwen35({2560, 32, 9216, kQwenVocab}, {16, 4, 16, 32})},
            {"Qwen3.5 27B", qwen35({5120, 64, 17408, kQwenVocab}, {24, 4, 16, 48})},
            {"Qwen3.5 35B-A3B", qwen35({2048, 40, 512, kQwenVocab}, {16, 2, 16, 32}, {256, 8, 512})},
            {"RWKV-7 0.4B", rwkv7({1024, 24, 4096, 65536}, 64, 32, 128), WeightType::kQ8_0},
            {"RWKV-7 2.9B", rwkv7({2560, 32, 10240, 65536}, 96, 64, 320), WeightType::kQ8_0},
            {"RWKV-4 430M", rwkv4({1024, 24, 4096, 50277}), WeightType::kQ8_0}};
}

std::vector<Standin> lowbit_standins() {
    const std::vector<Standin> released = released_standins();
    std::vector<Standin> standins;
    const auto add = [&](const std::string& name, WeightType type) {
        standins.push_back({name, std::ranges::find(released, name, &Standin::name)->config, type, true});
    };
    for (const WeightTypeInfo& info : kWeightTypes) {
        if (gpu::format_of(info.type) >= gpu::kGroupBytes) add("Qwen3.5 4B", info.type);
    }
    add("Qwen3.5 27B", WeightType::kIQ2_S);
    add("Qwen3.5 35B-A3B", WeightType::kIQ2_XXS);
    return standins;
}

std::vector<Standin> int8_twins(std::vector<Standin> standins, const gpu::MatrixUnits* units) {
    if (units == nullptr || units->with_int8() == nullptr) return {};
    std::erase_if(standins, [](const Standin& standin) { return !is_quantized(standin.type); });
    for (Standin& standin : standins) standin.brief = standin.int8 = true;
    return standins;
}

ModelConfig wide_layer(int width) {
    return qwen3({width, 1, 2 * width, kTinyVocab}, {width / 128, width / 128});
}

Program make_standin(const ModelConfig& config, WeightType type) {
    const RandomWeights weights(config, [=](const std::string& name) { return type_for(name, type); });
    return record_model(config, weights, true);
}

}  // namespace reprise::test
