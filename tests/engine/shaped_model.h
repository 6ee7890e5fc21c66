#pragma once

#include <algorithm>
#include <functional>

#include "models/families/equations.h"
#include "tests/gpu_check/standin.h"

namespace reprise::test {

using TypeByName = std::function<WeightType(const std::string& name)>;

// Every shape that is asked for, with zeros for values.
class ZeroWeights final : public WeightTable {
public:
    explicit ZeroWeights(TypeByName type_of) : type_of_(std::move(type_of)) {}

    [[nodiscard]] bool has(const std::string& /*name*/) const override { return true; }
    [[nodiscard]] Matrix matrix(const std::string& name, int rows, int cols) const override {
        const WeightType type = type_of_(name);
        return {name, cols % info_of(type).block_values == 0 ? type : WeightType::kF16, rows, cols,
                [](int /*first*/, std::span<std::byte> out) { std::ranges::fill(out, std::byte{0}); }};
    }
    [[nodiscard]] std::vector<float> vector(const std::string& /*name*/, int count) const override {
        return std::vector<float>(count);
    }

private:
    TypeByName type_of_;
};

inline TypeByName all_of_type(WeightType type) {
    return [type](const std::string& /*name*/) { return type; };
}

// With an MTP head, if its family has one.
inline ModelConfig config_named(const std::string& name) {
    std::vector<Standin> all = tiny_standins();
    for (const Standin& standin : released_standins()) all.push_back(standin);
    ModelConfig config = all.at(std::ranges::find(all, name, &Standin::name) - all.begin()).config;
    config.has_draft_block = config.architecture.starts_with("qwen35");
    config.context = 1024;
    return config;
}

inline Program shaped_model(const ModelConfig& config, TypeByName type_of, KvType kv_type = KvType::kF16) {
    return record_model(config, ZeroWeights(std::move(type_of)), true, kv_type);
}

}  // namespace reprise::test
