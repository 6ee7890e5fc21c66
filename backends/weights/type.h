#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace reprise {

// The values are GGUF's type numbers, and each type's blocks are laid out as in a GGUF file.
enum class WeightType : uint8_t {
    kF32 = 0,
    kF16 = 1,
    kQ4_0 = 2,
    kQ4_1 = 3,
    kQ5_0 = 6,
    kQ5_1 = 7,
    kQ8_0 = 8,
    kQ4_K = 12,
    kQ5_K = 13,
    kQ6_K = 14,
    kIQ4_NL = 20,
    kIQ4_XS = 23,
    kBF16 = 30,
};

struct WeightTypeInfo {
    WeightType type;
    std::string_view name;
    int block_values;
    int block_bytes;
};

inline constexpr WeightTypeInfo kWeightTypes[] = {
    {WeightType::kF32, "F32", 1, 4},           {WeightType::kF16, "F16", 1, 2},
    {WeightType::kBF16, "BF16", 1, 2},         {WeightType::kQ4_0, "Q4_0", 32, 18},
    {WeightType::kQ4_1, "Q4_1", 32, 20},       {WeightType::kQ5_0, "Q5_0", 32, 22},
    {WeightType::kQ5_1, "Q5_1", 32, 24},       {WeightType::kQ8_0, "Q8_0", 32, 34},
    {WeightType::kQ4_K, "Q4_K", 256, 144},     {WeightType::kQ5_K, "Q5_K", 256, 176},
    {WeightType::kQ6_K, "Q6_K", 256, 210},     {WeightType::kIQ4_NL, "IQ4_NL", 32, 18},
    {WeightType::kIQ4_XS, "IQ4_XS", 256, 136},
};

// The values that the 4-bit codes of IQ4_NL and IQ4_XS stand for: constants of the GGUF format, defined by ggml.
inline constexpr int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

constexpr std::optional<WeightTypeInfo> find_weight_type(uint32_t gguf_number) {
    for (const WeightTypeInfo& info : kWeightTypes) {
        if (static_cast<uint32_t>(info.type) == gguf_number) return info;
    }
    return std::nullopt;
}

constexpr WeightTypeInfo info_of(WeightType type) {
    return find_weight_type(static_cast<uint32_t>(type)).value_or(kWeightTypes[0]);
}

constexpr size_t row_bytes(WeightType type, size_t values) {
    return values / info_of(type).block_values * info_of(type).block_bytes;
}

}  // namespace reprise
