#include "tests/gpu_check/standin.h"

#include <cmath>
#include <map>

#include "engine/models/models.h"
#include "tests/backends/support.h"

namespace reprise::test {
namespace {

// Matrices repeat this many rows, each from a place of its own, because quantising billions of weights takes minutes.
constexpr int kDistinctRows = 509;

class RandomWeights final : public WeightTable {
public:
    explicit RandomWeights(WeightType type) : type_(type) {}

    [[nodiscard]] bool has(const std::string& name) const override { return name != "output.weight"; }

    [[nodiscard]] Matrix matrix(const std::string& name, int rows, int cols) const override {
        const WeightType type = type_ == WeightType::kQ4_K && is_sensitive(name) ? WeightType::kQ6_K : type_;
        Matrix& pool = pools_[{type, cols}];
        if (pool.rows == 0) {
            const auto spread = static_cast<float>(1 / std::sqrt(cols));
            pool = matrix_of(type, kDistinctRows, cols, random_floats(random_, kDistinctRows * cols, 0, spread));
        }
        const int offset = pick(random_, 0, kDistinctRows - 1);
        return {name, type, rows, cols, [pool, offset](int row, std::span<std::byte> out) {
                    const size_t size = row_bytes(pool.type, pool.cols);
                    for (size_t at = 0; at < out.size(); at += size) {
                        pool.read_rows((offset + row++) % kDistinctRows, out.subspan(at, size));
                    }
                }};
    }

    [[nodiscard]] std::vector<float> vector(const std::string& name, int count) const override {
        if (name.ends_with("ssm_a")) return random_floats(random_, count, -0.1F, 0.01F);
        return random_floats(random_, count, name.ends_with("norm.weight") ? 1 : 0, 0.2F);
    }

private:
    static bool is_sensitive(const std::string& name) {
        if (!name.starts_with("blk.")) return true;
        const bool part =
            name.ends_with("attn_v.weight") || name.ends_with("attn_qkv.weight") || name.ends_with("ffn_down.weight");
        return part && std::stoi(name.substr(4)) % 2 == 1;
    }

    WeightType type_;
    mutable Random random_;
    mutable std::map<std::pair<WeightType, int>, Matrix> pools_;
};

}  // namespace

ModelConfig qwen35_config(const Qwen35Shape& shape) {
    ModelConfig config{.architecture = "qwen35",
                       .layers = shape.layers,
                       .width = shape.width,
                       .ffn_width = shape.ffn_width,
                       .vocab = shape.vocab,
                       .norm_epsilon = 1e-6F,
                       .attention = {shape.heads, shape.kv_heads, 256},
                       .delta = {shape.delta_key_heads, shape.delta_value_heads, 128, 128, 4, HeadOrder::kTiled}};
    for (int i = 0; i < 32; ++i) config.attention.rope_frequencies.push_back(std::pow(1e7F, -i / 32.0F));
    for (int layer = 0; layer < shape.layers; ++layer) config.recurrent_layers.push_back(layer % 4 != 3);
    return config;
}

Program make_standin(const ModelConfig& config, WeightType type) {
    return record_model(config, RandomWeights(type), false);
}

}  // namespace reprise::test
