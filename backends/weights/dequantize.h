#pragma once

#include <cstddef>
#include <span>

#include "backends/weights/type.h"

namespace reprise {

// Decodes out.size() values, a whole number of blocks. The plain definition of each type; kernels have their own.
void dequantize(WeightType type, std::span<const std::byte> blocks, std::span<float> out);

}  // namespace reprise
