#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace reprise::vulkan {

struct Shader {
    std::string_view name;
    std::span<const uint32_t> words;
};

// Every kernel's SPIR-V. The build generates this function.
std::span<const Shader> embedded_shaders();

// The same code with all float arithmetic marked NoContraction, so that no driver fuses or reorders it.
// GLSL can say that only of one variable at a time.
std::vector<uint32_t> with_fixed_arithmetic(std::span<const uint32_t> words);

// The same code, asking that subnormal 16-bit floats be kept, which a driver may otherwise read as zero.
// The scales of K-quant blocks are often that small.
std::vector<uint32_t> with_small_halves(std::vector<uint32_t> words);

}  // namespace reprise::vulkan
