#pragma once

#include "backends/gpu/kernels/step.h"

namespace reprise::gpu {

inline constexpr int kPrimitiveThreads = 128;
inline constexpr int kPrimitiveInputs = 8 * kPrimitiveThreads;  // of 16 bytes
inline constexpr int kPrimitiveOutputs = 32;                    // words for each thread

enum class Primitive : uint8_t {
    kShuffle,
    kPermute,
    kDot,
    kHalves,
    kHalfArithmetic,
    kReciprocal,
    kMma,
    kMma32Bytes,
    kMma16Bytes,
    kMmaTf32,
    kCopy,
    kBulkCopy,  // from here on, Hopper's
    kProduct64,
    kProduct128,
    kProduct256,
};

struct PrimitiveParams {
    Address source;
    Address target;
    uint64_t descriptor;  // of a product's B, counting from the start of the inputs
    Primitive primitive;
};

}  // namespace reprise::gpu
