#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/backend.h"

namespace reprise {

// Which dimensions of a head rotate together.
enum class RopePairs : uint8_t {
    kHalves,      // (i, i + n), for n frequencies
    kNeighbours,  // (2i, 2i + 1)
};

// How a page holds a key or a value.
enum class KvType : uint8_t {
    kF16,
    kQ8,   // signed bytes, with one f32 scale for each head and position
    kQ16,  // the same with 16 bits, and only on the CPU: about as exact as f16, and faster to multiply
};

// As flags and logs spell them.
inline constexpr std::array<std::string_view, 3> kKvTypeNames{"f16", "q8", "q16"};

inline std::optional<KvType> kv_type_named(std::string_view name) {
    const auto* found = std::ranges::find(kKvTypeNames, name);
    return found == kKvTypeNames.end() ? std::nullopt
                                       : std::optional(static_cast<KvType>(found - kKvTypeNames.begin()));
}

struct AttentionShape {
    int heads = 0;
    int kv_heads = 0;
    int head_size = 0;
    std::vector<float> rope_frequencies;  // radians per position for each rotated pair, with any scaling applied
    RopePairs rope_pairs = RopePairs::kHalves;
    KvType kv_type = KvType::kF16;

    [[nodiscard]] size_t code_bytes() const { return kv_type == KvType::kQ8 ? 1 : 2; }
    // One KV head's keys in a page, or its values.
    [[nodiscard]] size_t plane_bytes() const {
        return kPageTokens * (head_size * code_bytes() + (kv_type == KvType::kF16 ? 0 : sizeof(float)));
    }
    // One layer's part of a page.
    [[nodiscard]] size_t slice_bytes() const { return plane_bytes() * 2 * kv_heads; }
};

// Which key head serves value head j.
enum class HeadOrder : uint8_t {
    kGrouped,  // j / (value_heads / key_heads)
    kTiled,    // j % key_heads
};

struct DeltaShape {
    int key_heads = 0;
    int value_heads = 0;
    int key_size = 0;
    int value_size = 0;
    int conv_taps = 0;
    HeadOrder head_order = HeadOrder::kGrouped;

    [[nodiscard]] int conv_channels() const { return 2 * key_heads * key_size + value_heads * value_size; }
};

}  // namespace reprise
