#include <cmath>
#include <functional>

#include "backends/gpu/lower_matmul.h"
#include "backends/gpu/weights.h"
#include "tests/backends/bench.h"
#include "tests/backends/support.h"

namespace reprise::test {
namespace {

using namespace gpu;

constexpr int kRows = 35;
constexpr int kBucket = 64;
constexpr int kOutputs = 37;

// Whole multiples of a power of two, with 127 of them in each group: bytes and 16-bit floats both hold these exactly.
std::vector<float> exact_input(Random& random, int cols, bool extreme) {
    std::vector<float> values(kBucket * cols);
    float unit = 0;
    for (size_t i = 0; i < values.size(); ++i) {
        if (i % cols % 32 == 0) unit = std::ldexp(i / cols % 2 == 0 ? 1.0F : -1.0F, -pick(random, 4, 7));
        values[i] = unit * static_cast<float>(extreme || i % cols % 32 == 5 ? 127 : pick(random, -127, 127));
    }
    return values;
}

// One random matrix on the device, and an input for it.
class Multiplier {
public:
    Multiplier(const WeightTypeInfo& info, int cols, bool extreme)
        : program_{.matrices = {random_matrix(random_, info, kOutputs, cols, extreme)}},
          weights_(program_, *gpu_device(), 2),
          in(exact_input(random_, cols, extreme)) {}

    [[nodiscard]] std::vector<float> run(int first, int rows, const MatrixUnits* units = nullptr) const {
        Bench bench;
        const int cols = weights_[0].cols;
        const int bucket = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
        const MatmulJob job{
            .pass = bench.put(std::vector<Pass>{{.row_count = rows}}),
            .bucket = bucket,
            .in = bench.put(in) + sizeof(float) * first * cols,
            .cols = cols,
            .products = {{weights_[0], {}, bench.put(std::vector(bucket * stride_of(kOutputs), std::nanf("")))}},
            .scratch = bench.put(std::vector<float>(bucket * cols))};
        std::vector<Launch> launches;
        if (units == nullptr) MatmulLowering{nullptr, gpu_device()->info().lanes}.add({&job, 1}, launches);
        if (units != nullptr) REQUIRE(units->matmul(job, launches));
        const std::vector<float> padded = bench.run(launches, job.products[0].out);
        std::vector<float> out;
        for (int row = 0; row < rows; ++row)
            std::copy_n(&padded[row * stride_of(kOutputs)], kOutputs, back_inserter(out));
        return out;
    }

    // How many results differ from plain loops by more than a share of the sum of their terms' magnitudes.
    [[nodiscard]] int wrong(const std::vector<float>& out, double share) const {
        const std::vector<float> plain = values_of(program_.matrices[0]);
        const size_t cols = weights_[0].cols;
        int count = 0;
        for (size_t i = 0; i < out.size(); ++i) {
            double sum = 0;
            double magnitude = 1e-9;
            for (size_t col = 0; col < cols; ++col) {
                const double term = double{in[i / kOutputs * cols + col]} * plain[i % kOutputs * cols + col];
                sum += term;
                magnitude += std::abs(term);
            }
            count += !(std::abs(out[i] - sum) < share * magnitude);
        }
        return count;
    }

    [[nodiscard]] size_t bytes() const { return bytes_of(weights_[0]); }

private:
    Random random_{1};
    Program program_;
    Weights weights_;

public:
    std::vector<float> in;
};

void check_type(const WeightTypeInfo& info, int cols, bool extreme) {
    CAPTURE(info.name, cols, extreme);
    Multiplier multiplier(info, cols, extreme);
    CHECK(multiplier.bytes() <= 1.1 * kOutputs * row_bytes(info.type, cols));
    const std::vector<float> all = multiplier.run(0, kRows);
    CHECK(multiplier.wrong(all, 2e-6) == 0);
    for (const int rows : {1, 2, 7, 9}) {
        CHECK(std::ranges::equal(multiplier.run(rows, rows), std::span(all).subspan(rows * kOutputs, rows * kOutputs)));
    }

    multiplier.in[2 * cols - 1] = std::nanf("");
    const std::vector<float> poisoned = multiplier.run(0, 2);
    CHECK((poisoned[0] == all[0] && std::isnan(poisoned[kOutputs]) && std::isnan(multiplier.run(1, 1)[0])));
}

}  // namespace

TEST_CASE("on a GPU every weight type multiplies as plain loops do, and alike for any number of rows", "[.gpu]") {
    for (const WeightTypeInfo& info : kWeightTypes) {
        for (const bool extreme : {false, true}) check_type(info, 512 + std::max(info.block_values, 16), extreme);
    }
    // Rows so long that more threads share them, and that one row's input no longer fits in shared memory.
    check_type(info_of(WeightType::kBF16), kLongCols, false);
    check_type(info_of(WeightType::kQ4_K), kMaxFusedCols, false);
    check_type(info_of(WeightType::kQ6_K), kMaxFusedCols + 256, false);
}

TEST_CASE("matrix units multiply every weight type, to the rounding of 16-bit floats", "[.gpu]") {
    const MatrixUnits* units = gpu_device()->matrix_units();
    if (units == nullptr) SKIP("the device has no matrix units");
    for (const WeightTypeInfo& info : kWeightTypes) {
        CAPTURE(info.name);
        const Multiplier multiplier(info, 256 + std::max(info.block_values, 32), false);
        CHECK(multiplier.wrong(multiplier.run(0, kRows, units), 5e-4) == 0);
    }
}

}  // namespace reprise::test
