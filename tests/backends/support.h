#pragma once

#ifndef REPRISE_GPU_CHECK
#include <hwy/targets.h>
#endif

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "backends/cpu/extensions.h"
#include "backends/weights/block_scale.h"
#include "backends/weights/dequantize.h"
#include "backends/weights/half.h"
#include "backends/weights/matrix.h"
#include "backends/weights/quant_layout.h"
#include "backends/weights/quantize.h"

namespace reprise::test {

using Random = std::mt19937;

inline int pick(Random& random, int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
}

inline std::vector<float> random_floats(Random& random, size_t count, float mean, float spread) {
    std::vector<float> values(count);
    std::normal_distribution<float> normal;  // its own spread may not be 0
    for (float& value : values) value = normal(random) * spread + mean;
    return values;
}

inline Matrix matrix_of(WeightType type, int rows, int cols, std::vector<std::byte> bytes) {
    const auto held = std::make_shared<std::vector<std::byte>>(std::move(bytes));
    return {"test", type, rows, cols, [=](int first, std::span<std::byte> out) {
                std::copy_n(held->data() + first * row_bytes(type, cols), out.size(), out.data());
            }};
}

inline Matrix matrix_of(WeightType type, int rows, int cols, const std::vector<float>& values) {
    std::vector<std::byte> bytes(rows * row_bytes(type, cols));
    quantize(type, values, bytes);
    return matrix_of(type, rows, cols, std::move(bytes));
}

// Random bytes reach every code and scale, which a quantiser's output does not. Only the blocks' own scales are kept
// small.
inline Matrix random_matrix(Random& random, const WeightTypeInfo& info, int rows, int cols, bool extreme) {
    if (info.block_values == 1) return matrix_of(info.type, rows, cols, random_floats(random, rows * cols, 0, 1));
    std::vector<std::byte> bytes(rows * row_bytes(info.type, cols));
    for (size_t at = 0; at < bytes.size(); at += info.block_bytes) {
        const int fill = std::array{0x00, 0x80, 0x7F, 0xFF}[pick(random, 0, 3)];
        for (int i = 0; i < info.block_bytes; ++i) bytes[at + i] = static_cast<std::byte>(extreme ? fill : random());
        const float scale = random_floats(random, 1, 0, 0.01F)[0];
        set_block_scale(info.type, &bytes[at], scale,
                        layout_of(info.type).has_min ? random_floats(random, 1, 0, 0.01F)[0] : 0);
    }
    return matrix_of(info.type, rows, cols, std::move(bytes));
}

// The input as quantised weights meet it: bytes, with a scale for each block.
inline std::vector<double> as_multiplied(const float* x, int cols, int block, float limit) {
    std::vector<double> values(x, x + cols);
    for (int start = 0; block > 1 && start < cols; start += block) {
        float scale = 0;
        for (int i = start; i < start + block; ++i) scale = std::max(scale, std::abs(x[i]) / limit);
        for (int i = start; i < start + block; ++i) values[i] = double{scale} * std::nearbyint(x[i] * (1 / scale));
    }
    return values;
}

inline std::vector<float> values_of(const Matrix& matrix) {
    std::vector<std::byte> bytes(matrix.bytes());
    matrix.read_rows(0, bytes);
    std::vector<float> values(static_cast<size_t>(matrix.rows) * matrix.cols);
    dequantize(matrix.type, bytes, values);
    return values;
}

// While this lives, the CPU's BF16 weights meet f32 inputs, as those of the plain twins do.
struct F32Inputs {
    bool before = std::exchange(cpu::extensions().bf16_dot, false);
    ~F32Inputs() { cpu::extensions().bf16_dot = before; }
};

#ifndef REPRISE_GPU_CHECK
// Runs `body` with each instruction set that was built and that this machine has, and AVX-512 also as the other
// maker's CPUs run it.
template <class Body>
void for_each_instruction_set(const Body& body) {
    struct Restore {
        cpu::Extensions own = cpu::extensions();
        ~Restore() {
            hwy::SetSupportedTargetsForTest(0);
            cpu::extensions() = own;
        }
    } restore;
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        INFO(hwy::TargetName(target));
        hwy::SetSupportedTargetsForTest(target);
        body();
        if (target != HWY_AVX3_DL) continue;
        INFO("with the other choice of extensions");
        cpu::extensions() = {.spare_adders = !restore.own.spare_adders};
        body();
        cpu::extensions() = restore.own;
    }
}
#endif

}  // namespace reprise::test
