#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

// The 16-bit floats of weight files. Written out so that the GPU check builds with no library.
namespace reprise {

enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

inline float widen(Float16 value) {
    const auto bits = static_cast<uint32_t>(value);
    const uint32_t rest = (bits & 0x7FFF) << 13;
    const float magnitude = rest >= 0x1F << 23 ? std::bit_cast<float>(rest | 0xFF << 23)
                            : rest >= 1 << 23  ? std::bit_cast<float>(rest + (112 << 23))
                                               : static_cast<float>(bits & 0x3FF) * 0x1p-24F;
    return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | (bits & 0x8000) << 16);
}

inline float widen(BFloat16 value) {
    return std::bit_cast<float>(static_cast<uint32_t>(value) << 16);
}

// Both round to the nearest, and ties to even.
inline Float16 to_float16(float value) {
    const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
    if (std::isnan(value)) return static_cast<Float16>(sign | 0x7E00);
    const float magnitude = std::min(std::abs(value), 65536.0F);
    // The last place of a sum with 0.5 is worth 2^-24, as a subnormal's is.
    if (magnitude < 0x1p-14F) return static_cast<Float16>(sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FF));
    const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112 << 23);
    return static_cast<Float16>(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13);
}

inline BFloat16 to_bfloat16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return static_cast<BFloat16>(std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

}  // namespace reprise
