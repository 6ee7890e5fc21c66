#include <cmath>
#include <functional>
#include <numeric>
#include <set>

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

    [[nodiscard]] std::vector<float> run(int first, int rows) const {
        Bench bench;
        const int cols = weights_[0].cols;
        const int bucket = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
        const MatmulJob job{
            .pass = bench.put(std::vector<Pass>{{.row_count = rows}}),
            .bucket = bucket,
            .in = bench.put(in) + sizeof(float) * first * cols,
            .cols = cols,
            .products = {{weights_[0], {}, bench.put(std::vector(bucket * stride_of(kOutputs), std::nanf("")))}},
            .scratch = bench.put(std::vector<std::byte>(rounded_bytes(bucket, cols)))};
        std::vector<Launch> launches;
        MatmulLowering{nullptr, gpu_device()->info().lanes}.add({&job, 1}, launches);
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

TEST_CASE("on a GPU every weight type takes at most 5% more bytes than in its file") {
    for (const WeightTypeInfo& info : kWeightTypes) {
        CAPTURE(info.name);
        const Matrix matrix{.type = info.type, .rows = 2048, .cols = 2048};
        CHECK(100 * Weights::bytes_for(Program{.matrices = {matrix}}) <= 105 * matrix.bytes());
    }
}

TEST_CASE("on a GPU every weight type keeps the very values of its file", "[.gpu]") {
    // Enough to meet every entry of a codebook. Both are odd in blocks, so that no plane ends on a round address.
    constexpr int kTokens = 191;
    for (const WeightTypeInfo& info : kWeightTypes) {
        CAPTURE(info.name);
        const int cols = 1024 + std::max(info.block_values, 32);
        Random random(1);
        const Program program{.matrices = {random_matrix(random, info, kTokens, cols, false)}};
        const Weights weights(program, *gpu_device(), 2);
        Bench bench;
        std::vector<int> tokens(kTokens);
        std::iota(tokens.begin(), tokens.end(), 0);
        const Address first_token = bench.put(tokens);
        std::vector<RowInfo> rows(kTokens);
        for (const int token : tokens) rows[token].token = first_token + sizeof(int) * token;
        const EmbedParams params{bench.put(std::vector<Pass>{{.rows = bench.put(rows), .row_count = kTokens}}),
                                 weights[0].address,
                                 bench.put(std::vector<float>(kTokens * cols)),
                                 weights[0].format,
                                 kTokens,
                                 cols};
        CHECK((bench.run({{"embed", Grid{kTokens}, params}}, params.target) == values_of(program.matrices[0])));
    }
}

TEST_CASE("on a GPU a product has the same bits whichever types share its launch", "[.gpu]") {
    constexpr int kCols = 512;
    Random random(1);
    Program program;
    for (const WeightTypeInfo& info : kWeightTypes)
        program.matrices.push_back(random_matrix(random, info, kOutputs, kCols, false));
    std::ranges::shuffle(program.matrices, random);
    const Weights weights(program, *gpu_device(), 2);
    const std::vector<float> in = random_floats(random, 2 * kCols, 0, 0.1F);
    const int count = static_cast<int>(program.matrices.size());
    // The first row of each matrix's product, and of that gated by the next matrix.
    const auto multiply = [&](const MatrixUnits* units, int bucket, int together) {
        Bench bench;
        const Address out = bench.put(std::vector<float>(2 * count * 2 * stride_of(kOutputs)));
        MatmulJob job{.pass = bench.put(std::vector<Pass>{{.row_count = 1}}),
                      .bucket = bucket,
                      .in = bench.put(in),
                      .cols = kCols,
                      .scratch = bench.put(std::vector<std::byte>(rounded_bytes(bucket, kCols)))};
        std::vector<Launch> launches;
        for (int i = 0; i < 2 * count; ++i) {
            job.products.push_back({weights[i % count],
                                    i < count ? std::nullopt : std::optional(weights[(i + 1) % count]),
                                    out + sizeof(float) * i * 2 * stride_of(kOutputs)});
            if (std::ssize(job.products) < together) continue;
            MatmulLowering{units, gpu_device()->info().lanes}.add({&job, 1}, launches);
            job.products.clear();
        }
        return bench.run(launches, out);
    };
    for (const MatrixUnits* units : std::set<const MatrixUnits*>{nullptr, gpu_device()->matrix_units()}) {
        const std::vector<float> alone = multiply(units, 1, 1);
        CHECK(std::ranges::count(alone, 0.0F) < std::ssize(alone) * 2 / 3);
        CHECK((multiply(units, 1, count) == alone));
        CHECK((multiply(units, 2, count) == alone));
    }
}

TEST_CASE("on a GPU every weight type multiplies as plain loops do, and alike for any number of rows", "[.gpu]") {
    for (const WeightTypeInfo& info : kWeightTypes) {
        for (const bool extreme : {false, true}) check_type(info, 512 + std::max(info.block_values, 16), extreme);
    }
    // Rows so long that more threads share them, and that one row's input no longer fits in shared memory.
    check_type(info_of(WeightType::kBF16), kLongCols, false);
    check_type(info_of(WeightType::kQ4_K), kMaxFusedCols, false);
    check_type(info_of(WeightType::kQ6_K), kMaxFusedCols + 256, false);
    check_type(info_of(WeightType::kIQ2_S), kMaxFusedCols, false);
}

}  // namespace reprise::test
