#pragma once

#include <cmath>
#include <cstdint>

#include "sampling/params.h"

namespace reprise {

// The random stream. A draw is the token with the highest logit / temperature + gumbel(token), and that noise depends
// on nothing but the seed, the choice, the position and the token. So a draw is the same in any batch, and a draft
// head that sees only part of the vocabulary can share it.
class Noise {
public:
    Noise(const SamplingParams& params, int position)
        : key_(mix64(mix64(params.seed) + (uint64_t{params.choice} << 32 | static_cast<uint32_t>(position)))) {}

    // Uniform. The smaller it is, the larger the noise.
    [[nodiscard]] uint32_t bits(Token token) const {
        return mix32(mix32(token ^ static_cast<uint32_t>(key_)) + static_cast<uint32_t>(key_ >> 32));
    }

    [[nodiscard]] float gumbel(Token token) const {
        return static_cast<float>(-std::log(-std::log1p(-(bits(token) + 0.5) * 0x1p-32)));
    }

    // For kernels that make the same noise.
    [[nodiscard]] uint64_t key() const { return key_; }

private:
    // SplitMix64's step and MurmurHash3's finaliser. The part for each token stays in 32 bits, which vectorises.
    static uint64_t mix64(uint64_t x) {
        x += 0x9e3779b97f4a7c15;
        x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
        x = (x ^ x >> 27) * 0x94d049bb133111eb;
        return x ^ x >> 31;
    }

    static uint32_t mix32(uint32_t x) {
        x = (x ^ x >> 16) * 0x85ebca6b;
        x = (x ^ x >> 13) * 0xc2b2ae35;
        return x ^ x >> 16;
    }

    uint64_t key_;
};

}  // namespace reprise
