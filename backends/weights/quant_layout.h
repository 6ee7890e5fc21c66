#pragma once

#include <cstddef>
#include <iterator>

#include "backends/weights/type.h"

namespace reprise {

// Every quantised type as the kernels see it: a weight is scale * (code - offset) + min, with a scale and a min for
// each group. Where a block has several groups, those are a byte times the block's 16-bit float.
//
// On the CPU, a block of a panel holds these fields, each once for every row of the panel, so that a vector lane is a
// row:
//   the scale, the min; each group's scale byte, each group's min byte; each group's code words.
// A code word carries four columns, one to a byte. Below 8 bits, it carries the low nibbles of two such quads, and the
// group's last word carries all of its higher bits.
struct QuantLayout {
    int block;
    int group;
    int bits;
    int offset;
    bool has_min = false;
    bool has_levels = false;  // the code indexes kIq4Levels

    [[nodiscard]] constexpr int groups() const { return block / group; }
    [[nodiscard]] constexpr int quads() const { return group / 4; }
    // Offsets and sizes in bytes per row.
    [[nodiscard]] constexpr int scale_bytes_at() const { return has_min ? 4 : 2; }
    [[nodiscard]] constexpr int min_bytes_at() const { return scale_bytes_at() + (groups() > 1 ? groups() : 0); }
    [[nodiscard]] constexpr int codes_at() const { return min_bytes_at() + (has_min && groups() > 1 ? groups() : 0); }
    [[nodiscard]] constexpr int group_bytes() const { return group * bits / 8; }
    [[nodiscard]] constexpr int block_bytes() const { return codes_at() + groups() * group_bytes(); }
};

constexpr bool is_quantized(WeightType type) {
    return info_of(type).block_values > 1;
}

constexpr QuantLayout layout_of(WeightType type) {
    using enum WeightType;
    switch (type) {
        case kQ4_0: return {.block = 32, .group = 32, .bits = 4, .offset = 8};
        case kQ4_1: return {.block = 32, .group = 32, .bits = 4, .offset = 0, .has_min = true};
        case kQ5_0: return {.block = 32, .group = 32, .bits = 5, .offset = 16};
        case kQ5_1: return {.block = 32, .group = 32, .bits = 5, .offset = 0, .has_min = true};
        case kQ4_K: return {.block = 256, .group = 32, .bits = 4, .offset = 0, .has_min = true};
        case kQ5_K: return {.block = 256, .group = 32, .bits = 5, .offset = 0, .has_min = true};
        case kQ6_K: return {.block = 256, .group = 16, .bits = 6, .offset = 32};
        case kIQ4_NL: return {.block = 32, .group = 32, .bits = 4, .offset = 0, .has_levels = true};
        case kIQ4_XS: return {.block = 256, .group = 32, .bits = 4, .offset = 0, .has_levels = true};
        default: return {.block = 32, .group = 32, .bits = 8, .offset = 128};
    }
}

// Calls visit.operator()<type>(), so that code can be written once and compiled for each type.
template <size_t kIndex = 0, class Visit>
void with_weight_type(WeightType type, const Visit& visit) {
    if constexpr (kIndex < std::size(kWeightTypes)) {
        constexpr WeightType kType = kWeightTypes[kIndex].type;
        if (type == kType) return visit.template operator()<kType>();
        with_weight_type<kIndex + 1>(type, visit);
    }
}

}  // namespace reprise
