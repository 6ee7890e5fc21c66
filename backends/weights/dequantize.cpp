#include "backends/weights/dequantize.h"

#include <cstring>
#include <stdexcept>

#include "backends/weights/blocks.h"

namespace reprise {
namespace {

using namespace blocks;

int nibble(const Bytes<16>& low, int i) {
    return (low[i % 16] >> (i / 16 * 4)) & 15;
}

template <class Block>
int small_code(const Block& block, int i) {
    int code = nibble(block.low, i);
    if constexpr (requires { block.high; }) code |= ((block.high[i / 8] >> (i % 8)) & 1) << 4;
    return code;
}

template <class Block>
void decode_centred(const Block& block, int centre, float* out) {
    const float scale = widen(block.scale);
    for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(small_code(block, i) - centre);
}

template <class Block>
void decode_with_offset(const Block& block, float* out) {
    const float scale = widen(block.scale);
    const float offset = widen(block.offset);
    for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(small_code(block, i)) + offset;
}

template <class Block>
void decode_groups(const Block& block, float* out) {
    const Bytes<12>& bits = block.groups;
    for (int g = 0; g < 8; ++g) {
        const int scale_code = g < 4 ? bits[g] & 63 : (bits[g + 4] & 15) | (bits[g - 4] >> 6 << 4);
        const int min_code = g < 4 ? bits[g + 4] & 63 : (bits[g + 4] >> 4) | (bits[g] >> 6 << 4);
        const float scale = widen(block.scale) * static_cast<float>(scale_code);
        const float min = widen(block.min_scale) * static_cast<float>(min_code);
        for (int i = 0; i < 32; ++i) {
            int code = (block.low[g / 2 * 32 + i] >> (g % 2 * 4)) & 15;
            if constexpr (requires { block.high; }) code |= ((block.high[i] >> g) & 1) << 4;
            out[g * 32 + i] = scale * static_cast<float>(code) - min;
        }
    }
}

void decode_levels(const Bytes<16>& low, float scale, float* out) {
    for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(kIq4Levels[nibble(low, i)]);
}

void decode(float value, float* out) {
    *out = value;
}
void decode(Half value, float* out) {
    *out = widen(value);
}
void decode(BFloat16 value, float* out) {
    *out = widen(value);
}
void decode(const Q4Zero& block, float* out) {
    decode_centred(block, 8, out);
}
void decode(const Q5Zero& block, float* out) {
    decode_centred(block, 16, out);
}
void decode(const Q4One& block, float* out) {
    decode_with_offset(block, out);
}
void decode(const Q5One& block, float* out) {
    decode_with_offset(block, out);
}
void decode(const Q4K& block, float* out) {
    decode_groups(block, out);
}
void decode(const Q5K& block, float* out) {
    decode_groups(block, out);
}
void decode(const Iq4Nl& block, float* out) {
    decode_levels(block.low, widen(block.scale), out);
}

void decode(const Q8Zero& block, float* out) {
    const float scale = widen(block.scale);
    for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(block.codes[i]);
}

void decode(const Q6K& block, float* out) {
    const float scale = widen(block.scale);
    for (int i = 0; i < 256; ++i) {
        const int low = (block.low[Q6K::low_byte(i)] >> Q6K::low_shift(i)) & 15;
        const int high = (block.high[Q6K::high_byte(i)] >> Q6K::high_shift(i)) & 3;
        out[i] = scale * static_cast<float>(block.group_scales[i / 16]) * static_cast<float>((low | high << 4) - 32);
    }
}

void decode(const Iq4Xs& block, float* out) {
    for (int g = 0; g < 8; ++g, out += 32) {
        const int code = ((block.group_low[g / 2] >> (g % 2 * 4)) & 15) | ((block.group_high >> (2 * g)) & 3) << 4;
        decode_levels(block.low[g], widen(block.scale) * static_cast<float>(code - 32), out);
    }
}

template <WeightType kType, class Block>
void decode_all(std::span<const std::byte> bytes, std::span<float> out) {
    constexpr size_t kValues = info_of(kType).block_values;
    static_assert(sizeof(Block) == info_of(kType).block_bytes);
    for (size_t i = 0; i < out.size() / kValues; ++i) {
        Block block;
        std::memcpy(&block, bytes.data() + i * sizeof(Block), sizeof(Block));
        decode(block, out.data() + i * kValues);
    }
}

}  // namespace

void dequantize(WeightType type, std::span<const std::byte> blocks, std::span<float> out) {
    if (out.size() % info_of(type).block_values != 0 || blocks.size() < row_bytes(type, out.size())) {
        throw std::invalid_argument("dequantize needs whole blocks");
    }
    using enum WeightType;
    switch (type) {
        case kF32: return decode_all<kF32, float>(blocks, out);
        case kF16: return decode_all<kF16, Half>(blocks, out);
        case kBF16: return decode_all<kBF16, BFloat16>(blocks, out);
        case kQ4_0: return decode_all<kQ4_0, Q4Zero>(blocks, out);
        case kQ4_1: return decode_all<kQ4_1, Q4One>(blocks, out);
        case kQ5_0: return decode_all<kQ5_0, Q5Zero>(blocks, out);
        case kQ5_1: return decode_all<kQ5_1, Q5One>(blocks, out);
        case kQ8_0: return decode_all<kQ8_0, Q8Zero>(blocks, out);
        case kQ4_K: return decode_all<kQ4_K, Q4K>(blocks, out);
        case kQ5_K: return decode_all<kQ5_K, Q5K>(blocks, out);
        case kQ6_K: return decode_all<kQ6_K, Q6K>(blocks, out);
        case kIQ4_NL: return decode_all<kIQ4_NL, Iq4Nl>(blocks, out);
        case kIQ4_XS: return decode_all<kIQ4_XS, Iq4Xs>(blocks, out);
    }
}

}  // namespace reprise
