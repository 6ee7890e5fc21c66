#pragma once

#include <cstddef>
#include <span>

#include "backends/weights/type.h"

namespace reprise {

constexpr bool can_quantize_to(WeightType type) {
    return type != WeightType::kIQ4_NL && type != WeightType::kIQ4_XS;
}

// Encodes a whole number of blocks, choosing each block's scales for least squared error. The same on every machine.
void quantize(WeightType type, std::span<const float> values, std::span<std::byte> blocks);

}  // namespace reprise
