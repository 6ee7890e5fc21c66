#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "backends/weights/type.h"

namespace reprise {

template <class T>
T read_at(const uint8_t* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

// A quantised block of a file, taken apart into the terms of QuantLayout.
struct FileBlock {
    uint16_t scale;
    uint16_t min;
    std::array<int8_t, 16> group_scales;
    std::array<int8_t, 8> group_mins;
    std::array<uint32_t, 64> quads;  // the codes of four columns each

    template <WeightType kType>
    void read(const uint8_t* bytes) {
        using enum WeightType;
        scale = read_at<uint16_t>(kType == kQ6_K ? bytes + 208 : bytes);
        if constexpr (kType == kQ4_0 || kType == kIQ4_NL) {
            read_nibbles(bytes + 2, 4, 0);
        } else if constexpr (kType == kQ4_1) {
            min = read_at<uint16_t>(bytes + 2);
            read_nibbles(bytes + 4, 4, 0);
        } else if constexpr (kType == kQ5_0) {
            read_q5(bytes + 2);
        } else if constexpr (kType == kQ5_1) {
            min = read_at<uint16_t>(bytes + 2);
            read_q5(bytes + 4);
        } else if constexpr (kType == kQ8_0) {
            for (int q = 0; q < 8; ++q) quads[q] = word(bytes + 2, q) ^ 0x80808080;
        } else if constexpr (kType == kQ4_K) {
            read_k(bytes, bytes + 16);
        } else if constexpr (kType == kQ5_K) {
            read_k(bytes, bytes + 48);
            for (int q = 0; q < 64; ++q) quads[q] |= (word(bytes + 16, q % 8) >> q / 8 & 0x01010101) << 4;
        } else if constexpr (kType == kQ6_K) {
            read_q6_k(bytes);
        } else {
            static_assert(kType == kIQ4_XS);
            read_iq4_xs(bytes);
        }
    }

private:
    static uint32_t word(const uint8_t* bytes, size_t index) { return read_at<uint32_t>(bytes + 4 * index); }

    // A run of bytes holds its first columns in the low nibbles and as many again in the high ones.
    void read_nibbles(const uint8_t* bytes, int words, int first_quad) {
        for (int i = 0; i < words; ++i) {
            quads[first_quad + i] = word(bytes, i) & 0x0F0F0F0F;
            quads[first_quad + words + i] = word(bytes, i) >> 4 & 0x0F0F0F0F;
        }
    }

    void read_q5(const uint8_t* bytes) {
        read_nibbles(bytes + 4, 4, 0);
        // The product moves four neighbouring bits to four neighbouring bytes.
        for (int q = 0; q < 8; ++q) quads[q] |= ((word(bytes, 0) >> 4 * q & 15) * 0x00204081 & 0x01010101) << 4;
    }

    void read_k(const uint8_t* bytes, const uint8_t* nibbles) {
        min = read_at<uint16_t>(bytes + 2) ^ 0x8000;  // the file's min is subtracted
        const uint8_t* sixes = bytes + 4;
        for (int g = 0; g < 4; ++g) {
            group_scales[g] = static_cast<int8_t>(sixes[g] & 63);
            group_mins[g] = static_cast<int8_t>(sixes[g + 4] & 63);
            group_scales[g + 4] = static_cast<int8_t>((sixes[g + 8] & 15) | sixes[g] >> 6 << 4);
            group_mins[g + 4] = static_cast<int8_t>(sixes[g + 8] >> 4 | sixes[g + 4] >> 6 << 4);
            read_nibbles(nibbles + 32 * g, 8, 16 * g);
        }
    }

    void read_q6_k(const uint8_t* bytes) {
        std::memcpy(group_scales.data(), bytes + 192, 16);
        for (int half = 0; half < 2; ++half) {
            read_nibbles(bytes + 64 * half, 16, 32 * half);
            for (int pair = 0; pair < 4; ++pair) {
                for (int q = 0; q < 8; ++q) {
                    quads[32 * half + 8 * pair + q] |= (word(bytes + 128, 8 * half + q) >> 2 * pair & 0x03030303) << 4;
                }
            }
        }
    }

    void read_iq4_xs(const uint8_t* bytes) {
        const auto high = read_at<uint16_t>(bytes + 2);
        for (int g = 0; g < 8; ++g) {
            const int level = static_cast<int>(word(bytes, 1) >> 4 * g & 15) | (high >> 2 * g & 3) << 4;
            group_scales[g] = static_cast<int8_t>(level - 32);
            read_nibbles(bytes + 8 + 16 * g, 4, 8 * g);
        }
    }
};

}  // namespace reprise
