#include "backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/weights.h"
#include "tests/backends/support.h"

namespace reprise::test {
namespace {

struct Buffer {
    MappedMemory memory;
    cpu::Rows rows;

    Buffer(int count, int width)
        : memory(count * cpu::Rows::stride_for(width) * sizeof(float)),
          rows{memory.at<float>(), cpu::Rows::stride_for(width)} {}
};

void check_type(const WeightTypeInfo& info, bool extreme) {
    constexpr int kRows = 35;
    constexpr int kOutputs = 37;
    const int cols = 512 + std::max(info.block_values, 16);
    Random random(1);
    cpu::Workers workers(2, cpu::matmul_scratch(kRows, cols));
    const Matrix matrix = random_matrix(random, info, kOutputs, cols, extreme);
    const std::vector<float> plain = values_of(matrix);
    const cpu::Weights weights({&matrix, 1}, workers);

    std::vector<float> unpacked(plain.size());
    for (int i = 0; i < kOutputs; ++i) weights[0].unpack_row(i, &unpacked[i * cols]);
    REQUIRE(unpacked == plain);
    REQUIRE(weights[0].panel_bytes <= 1.05 * weights[0].panel_rows * row_bytes(info.type, cols));

    const Buffer in(kRows, cols);
    for (int row = 0; row < kRows; ++row) {
        std::ranges::copy(random_floats(random, cols, row % 2 == 0 ? 1 : -1, extreme ? 0 : 3), in.rows[row]);
    }
    const auto multiply = [&](int first, int rows) {
        Buffer out(rows, kOutputs);
        const cpu::Product product{.weights = &weights[0], .out = out.rows};
        const cpu::Matmul job{.in = {in.rows[first], in.rows.stride}, .rows = rows, .products = {&product, 1}};
        cpu::matmul({&job, 1}, workers);
        return out;
    };

    const Buffer all = multiply(0, kRows);
    const cpu::InputFormat format = cpu::tile_traits(info.type).input;
    REQUIRE((!is_quantized(info.type) || format.limit >= 120));
    double worst = 0;
    for (int row = 0; row < kRows; ++row) {
        std::vector<double> x = as_multiplied(in.rows[row], cols, info.block_values, static_cast<float>(format.limit));
        for (double& value : x) {
            if (format.value_bytes == 2) value = hwy::F32FromBF16(hwy::BF16FromF32(static_cast<float>(value)));
        }
        for (int i = 0; i < kOutputs; ++i) {
            double sum = 0;
            double magnitude = 1e-9;
            for (int col = 0; col < cols; ++col) {
                sum += x[col] * plain[i * cols + col];
                magnitude += std::abs(x[col] * plain[i * cols + col]);
            }
            REQUIRE(std::isfinite(all.rows[row][i]));
            worst = std::max(worst, std::abs(all.rows[row][i] - sum) / magnitude);
        }
    }
    CHECK(worst < 2e-6);

    for (int rows = 1; rows <= 17; ++rows) {
        const Buffer some = multiply(rows, rows);
        for (int row = 0; row < rows; ++row) {
            REQUIRE(std::equal(some.rows[row], some.rows[row] + kOutputs, all.rows[rows + row]));
        }
    }

    in.rows[1][cols - 1] = std::nanf("");
    const Buffer poisoned = multiply(0, 2);
    CHECK(poisoned.rows[0][0] == all.rows[0][0]);
    CHECK(std::isnan(poisoned.rows[1][0]));
}

}  // namespace

TEST_CASE("every weight type multiplies as plain loops do, and alike for any number of rows") {
    for_each_instruction_set([] {
        for (const WeightTypeInfo& info : kWeightTypes) {
            INFO(info.name);
            check_type(info, false);
            check_type(info, true);
        }
    });
}

TEST_CASE("kernels keep to AVX2 once they are limited to it, and the name says so") {
    if ((hwy::SupportedTargets() & HWY_TARGETS & HWY_AVX2) == 0) SKIP("the build or the CPU has no AVX2");
    limit_cpu_to_avx2();
    CHECK(cpu_instruction_set() == "AVX2");
    CHECK(cpu::panel_rows() == 16);  // two vectors of 8 floats
    hwy::DisableTargets(0);
}

}  // namespace reprise::test
