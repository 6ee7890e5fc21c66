#include "backends/vulkan/spirv.h"

namespace reprise::vulkan {
namespace {

// From the SPIR-V specification and its GLSL.std.450 instruction set.
constexpr size_t kHeaderWords = 5;
constexpr uint32_t kOpExtInst = 12;
constexpr uint32_t kOpExecutionMode = 16;
constexpr uint32_t kOpCapability = 17;
constexpr uint32_t kOpDecorate = 71;
constexpr uint32_t kOpFAdd = 129;
constexpr uint32_t kOpFSub = 131;
constexpr uint32_t kOpFMul = 133;
constexpr uint32_t kOpFDiv = 136;
constexpr uint32_t kOpVectorTimesScalar = 142;
constexpr uint32_t kFma = 50;
constexpr uint32_t kNoContraction = 42;
constexpr uint32_t kDenormPreserveMode = 4459;
constexpr uint32_t kDenormPreserveCapability = 4464;

}  // namespace

std::vector<uint32_t> with_fixed_arithmetic(std::span<const uint32_t> words) {
    std::vector<uint32_t> decorations;
    size_t first_decoration = 0;
    for (size_t at = kHeaderWords; at < words.size(); at += words[at] >> 16) {
        const uint32_t op = words[at] & 0xFFFF;
        if (op == kOpDecorate && first_decoration == 0) first_decoration = at;
        if (op == kOpFAdd || op == kOpFSub || op == kOpFMul || op == kOpFDiv || op == kOpVectorTimesScalar ||
            (op == kOpExtInst && words[at + 4] == kFma)) {
            decorations.insert(decorations.end(), {3 << 16 | kOpDecorate, words[at + 2], kNoContraction});
        }
    }
    std::vector<uint32_t> fixed(words.begin(), words.end());
    fixed.insert(fixed.begin() + first_decoration, decorations.begin(), decorations.end());
    return fixed;
}

std::vector<uint32_t> with_small_halves(std::vector<uint32_t> words) {
    size_t at = kHeaderWords;
    while ((words.at(at) & 0xFFFF) != kOpExecutionMode) at += words[at] >> 16;
    const uint32_t entry_point = words[at + 1];
    words.insert(words.begin() + at, {4 << 16 | kOpExecutionMode, entry_point, kDenormPreserveMode, 16});
    words.insert(words.begin() + kHeaderWords, {2 << 16 | kOpCapability, kDenormPreserveCapability});
    return words;
}

}  // namespace reprise::vulkan
