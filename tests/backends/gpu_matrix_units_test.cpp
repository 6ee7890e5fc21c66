// Products on a device's matrix units: right, and with the same bits from every kernel.
#include <cmath>
#include <numeric>
#include <set>

#include "backends/gpu/matrix_units.h"
#include "backends/gpu/weights.h"
#include "tests/backends/bench.h"
#include "tests/backends/support.h"

namespace reprise::test {
namespace {

using namespace gpu;

const MatrixUnits& device_units(bool int8) {
    const MatrixUnits* const units = gpu_device()->matrix_units();
    if (units == nullptr || (int8 && units->with_int8() == nullptr)) SKIP("the device has no such matrix units");
    return int8 ? *units->with_int8() : *units;
}

// In float, as kernels do, so that no code differs.
void round_to_int8(std::span<float> row) {
    for (; !row.empty(); row = row.subspan(32)) {
        const auto size_of = [](float x) { return std::abs(x); };
        const float scale = std::abs(std::ranges::max(row.first(32), {}, size_of)) * (1.0F / 127);
        for (float& x : row.first(32)) x = std::rint(x * (1 / scale)) * scale;
    }
}

struct ProductShape {
    WeightType type;
    std::optional<WeightType> gate;
    int rows;
    int cols;
    int tokens;
    bool normed = false;
    bool accumulates = false;
};

// One random product on the device, and rows of input for it.
class UnitProduct {
public:
    explicit UnitProduct(const ProductShape& shape)
        : shape_(shape),
          program_{.matrices = {random_matrix(random_, info_of(shape.type), shape.rows, shape.cols, false),
                                random_matrix(random_, info_of(shape.gate.value_or(shape.type)), shape.rows, shape.cols,
                                              false)}},
          weights_(program_, *gpu_device(), 1),
          norm_(random_floats(random_, shape.cols, 1, 0.2F)),
          in(random_floats(random_, shape.tokens * shape.cols, 0, 1)) {}

    // The last `tokens` rows, in a step of this bucket.
    std::vector<float> run(int bucket, int tokens, size_t parts_bytes = size_t{1} << 22) {
        const auto [type, gate, rows, cols, all_tokens, normed, accumulates] = shape_;
        const int stride = stride_of(rows);
        Bench bench;
        const Address out = bench.put(std::vector<float>((tokens + 1) * stride, 1));
        const MatmulJob job{
            .pass = bench.put(std::vector<Pass>{{.row_count = tokens}}),
            .bucket = bucket,
            .in = bench.put(in) + sizeof(float) * (all_tokens - tokens) * cols,
            .cols = cols,
            .norm = normed ? bench.put(norm_) : 0,
            .epsilon = kEpsilon,
            .products = {{weights_[0], gate ? std::optional(weights_[1]) : std::nullopt, out}},
            .accumulate = accumulates,
            .scratch = bench.put(std::vector((int8 ? 2 : 1) * rounded_bytes(bucket, cols), std::byte{0xFF})),
            .parts = bench.put(std::vector(parts_bytes + 1, std::byte{0xFF})),
            .parts_bytes = parts_bytes};
        REQUIRE(MatrixUnits::takes(job));
        launches.clear();
        device_units(int8).matmul(job, launches);
        for (const Launch& launch : launches) kernels.insert(launch.kernel);
        const std::vector<float> padded = bench.run(launches, out);
        CHECK(std::all_of(padded.end() - stride, padded.end(), [](float x) { return x == 1; }));
        std::vector<float> results;
        for (int token = 0; token < tokens; ++token) std::copy_n(&padded[token * stride], rows, back_inserter(results));
        return results;
    }

    // The root mean square, over the rows of input, of their relative errors.
    [[nodiscard]] double error_of(const std::vector<float>& all) const {
        const auto [type, gate, rows, cols, tokens, normed, accumulates] = shape_;
        const std::array values{values_of(program_.matrices[0]), values_of(program_.matrices[1])};
        double squares = 0;
        for (int token = 0; token < tokens; ++token) {
            std::vector<double> x(&in[token * cols], &in[token * cols] + cols);
            const double factor =
                1 / std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / cols + kEpsilon);
            std::vector<float> rounded(x.begin(), x.end());
            for (int col = 0; col < cols && normed; ++col) {
                x[col] *= factor * norm_[col];
                rounded[col] *= norm_[col];
            }
            round_to_int8(rounded);
            double error = 0;
            double size = 0;
            for (int row = 0; row < rows; ++row) {
                const auto product = [&](int which) {
                    const auto* const weights = &values[which][row * cols];
                    if (!int8 || !is_quantized(which == 0 ? type : *gate)) {
                        return std::inner_product(x.begin(), x.end(), weights, 0.0);
                    }
                    return std::inner_product(rounded.begin(), rounded.end(), weights, 0.0) * (normed ? factor : 1);
                };
                const double expected = product(0) * (gate ? product(1) / (1 + std::exp(-product(1))) : 1);
                error += std::pow(all[token * rows + row] - (accumulates ? 1 : 0) - expected, 2);
                size += expected * expected;
            }
            squares += error / size;
        }
        return std::sqrt(squares / tokens);
    }

    void check_bits(const std::vector<float>& all, int bucket, int tokens, size_t parts_bytes = size_t{1} << 22) {
        CAPTURE(bucket, tokens, parts_bytes);
        const std::vector<float> some = run(bucket, tokens, parts_bytes);
        CHECK(std::ranges::equal(std::as_bytes(std::span(some)), std::as_bytes(std::span(all).last(some.size()))));
    }

private:
    static constexpr float kEpsilon = 1e-6F;

    ProductShape shape_;
    Random random_{1};
    Program program_;
    Weights weights_;
    std::vector<float> norm_;

public:
    std::vector<float> in;
    bool int8 = false;                   // for quantised weights; error_of() then rounds their inputs too
    std::vector<Launch> launches;        // of the last run
    std::set<std::string_view> kernels;  // of all runs
};

constexpr double kRounding = 1e-3;  // of operands to f16

}  // namespace

TEST_CASE("matrix units multiply every weight type as plain loops do, and alike for any number of rows",
          "[units][.gpu]") {
    std::set<std::string_view> kernels;
    int round = 0;
    for (const WeightTypeInfo& info : kWeightTypes) {
        for (const bool gated : {false, true}) {
            CAPTURE(info.name, gated, ++round);
            // The sizes leave part of the last tile empty in each direction.
            const int cols = info.block_values == 256 ? 512 : round % 3 == 0 ? 256 : 160 + 384 * (round % 5 % 2);
            // Gates are of the same type, or of another, which takes a phase of its own.
            const WeightType other = round % 4 == 0 ? WeightType::kQ8_0
                                     : cols == 512  ? WeightType::kIQ2_XS
                                                    : WeightType::kMXFP4;
            const WeightType gate = round % 3 == 0 ? info.type : other;
            UnitProduct product({info.type, gated ? std::optional(gate) : std::nullopt, 141, cols, 35, round % 3 == 1,
                                 !gated && round % 4 == 1});
            const std::vector<float> all = product.run(64, 35);
            CHECK(product.error_of(all) < kRounding);
            product.check_bits(all, round % 4 == 3 ? 4 : 1, round % 4 == 3 ? 3 : 1);
            product.check_bits(all, 16, round % 2 == 0 ? 3 : 13);
            kernels.merge(product.kernels);
        }
    }
    const bool cuda = gpu_device()->info().api == "cuda";
    for (const char* name : {"narrow_matmul_1", "narrow_matmul_16", "tensor_matmul"}) {
        CHECK(kernels.contains(name) == cuda);
    }
    CHECK((cuda || kernels.size() == 7));
}

TEST_CASE("long products have the same bits from every width of tile, side by side and in turn", "[units][.gpu]") {
    std::set<std::string_view> kernels;
    std::set<std::pair<int, int>> splits;  // with the segments
    // On CUDA these have 2, 4 and 8 segments, of unequal lengths.
    for (const auto& [type, cols] : {std::pair(WeightType::kIQ3_S, 1280),
                                     {WeightType::kQ8_0, 2304 + 32},
                                     {WeightType::kBF16, 2304},
                                     {WeightType::kQ4_K, 4352}}) {
        CAPTURE(info_of(type).name);
        const bool gated = type == WeightType::kBF16;
        UnitProduct product({type, gated ? std::optional(type) : std::nullopt, 44, cols, 67, gated, !gated});
        const std::vector<float> all = product.run(128, 67, 0);
        CHECK(product.error_of(all) < kRounding);
        product.check_bits(all, 1, 1);
        const int segments = product.launches.back().groups.z;
        product.check_bits(all, 8, 5);
        const size_t part_bytes = sizeof(float) * 44 * (gated ? 2 : 1);
        for (const auto& [bucket, parts] : {std::pair(32, 0), {32, 2}, {32, 4}, {64, 8}, {256, 2}}) {
            product.check_bits(all, bucket, 18, parts * bucket * part_bytes);
            splits.emplace(product.launches[1].groups.z, segments);
        }
        kernels.merge(product.kernels);
    }
    if (gpu_device()->info().api != "cuda") return;
    CHECK(splits ==
          std::set<std::pair<int, int>>{{1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 4}, {1, 8}, {2, 8}, {4, 8}, {8, 8}});
    CHECK((gpu_device()->info().name != "emulated sm_90" || kernels.contains("warpgroup_matmul_128")));
}

TEST_CASE("the tiles of long prompts have the bits of one row", "[units][.gpu]") {
    for (const WeightType type : {WeightType::kQ6_K, WeightType::kQ2_K}) {
        UnitProduct product({type, type, 72, 256, 300, true});
        const std::vector<float> all = product.run(32768, 300, 0);
        CHECK(product.error_of(all) < kRounding);
        if (gpu_device()->info().name == "emulated sm_90") {
            CHECK(product.launches.back().kernel == "warpgroup_matmul_256");
        }
        product.check_bits(all, 1, 1);
    }
}

TEST_CASE("on matrix units a row of any finite size keeps its precision, and a NaN stays in its row", "[units][.gpu]") {
    // The last is too long for one row to be rounded in shared memory.
    for (const int cols : {1024, kMaxFusedCols + 256}) {
        UnitProduct product({WeightType::kQ4_K, {}, 20, cols, 5});
        const std::array sizes{1e-25F, 1e-4F, 1.0F, 1e25F, 1e6F};
        for (size_t i = 0; i < product.in.size(); ++i) product.in[i] *= sizes[i / cols];
        const std::vector<float> all = product.run(8, 5);
        CHECK(product.error_of(all) < kRounding);
        product.check_bits(all, 1, 1);

        product.in[4 * cols - 1] = std::nanf("");
        const std::vector<float> poisoned = product.run(32, 2);
        CHECK((std::isnan(poisoned[0]) && poisoned.back() == all.back()));
    }
}

TEST_CASE("int8 matrix units multiply every quantised type as plain loops do, and alike for any number of rows",
          "[int8][.gpu]") {
    std::set<std::string_view> kernels;
    int round = 0;
    for (const WeightTypeInfo& info : kWeightTypes) {
        if (!is_quantized(info.type)) continue;
        CAPTURE(info.name, ++round);
        const std::optional<WeightType> gates[] = {{}, info.type, WeightType::kQ5_1, {}, WeightType::kF16};
        const std::optional gate = gates[round % 5];
        // The sizes leave part of the last tile empty in each direction.
        const int cols = info.block_values == 256 ? 512 : 160 + 64 * (round % 3);
        UnitProduct product({info.type, gate, gate ? 77 : 141, cols, 35, round % 3 == 1, round % 5 == 0});
        product.int8 = true;
        const std::vector<float> all = product.run(round % 2 == 0 ? 64 : 8192, 35, 0);
        CHECK(product.error_of(all) < kRounding);
        product.check_bits(all, 1, 1);
        product.check_bits(all, 16, round % 2 == 0 ? 3 : 13);
        kernels.merge(product.kernels);
    }
    for (const char* name : {"int8_matmul_1", "int8_matmul_16", "int8_matmul_64", "int8_matmul_128"}) {
        CHECK(kernels.contains(name));
    }
}

TEST_CASE("long int8 products have the same bits from every width of tile, side by side and in turn", "[int8][.gpu]") {
    std::set<int> splits;
    for (const auto& [type, cols] :
         {std::pair(WeightType::kQ6_K, 1280), {WeightType::kQ8_0, 2304 + 32}, {WeightType::kQ4_K, 4352}}) {
        CAPTURE(info_of(type).name);
        const bool gated = type == WeightType::kQ6_K;
        UnitProduct product({type, gated ? std::optional(type) : std::nullopt, 20, cols, gated ? 135 : 18, gated});
        product.int8 = true;
        const std::vector<float> all = product.run(gated ? 8192 : 128, gated ? 135 : 18, 0);
        CHECK(product.error_of(all) < kRounding);
        product.check_bits(all, 1, 1);
        product.check_bits(all, 8, 5);
        for (const int parts : {2, 8}) {
            product.check_bits(all, 32, 18, sizeof(float) * parts * 32 * 20 * (gated ? 2 : 1));
            splits.insert(product.launches[1].groups.z);
        }
    }
    CHECK(splits == std::set{2, 4, 8});
}

TEST_CASE("on int8 matrix units a row of any finite size keeps its precision, and a NaN stays in its row",
          "[int8][.gpu]") {
    for (const int cols : {kMaxFusedCols, kMaxFusedCols + 256}) {
        UnitProduct product({WeightType::kQ4_K, {}, 12, cols, 3});
        product.int8 = true;
        const std::array sizes{1e-25F, 1e25F, 1e6F};
        for (size_t i = 0; i < product.in.size(); ++i) product.in[i] *= sizes[i / cols];
        const std::vector<float> all = product.run(4, 3);
        CHECK(product.error_of(all) < kRounding);
        product.check_bits(all, 1, 1);

        product.in[2 * cols - 1] = std::nanf("");
        const std::vector<float> poisoned = product.run(cols == kMaxFusedCols ? 32 : 2, 2);
        CHECK((std::isnan(poisoned[0]) && poisoned.back() == all.back()));
    }
}

}  // namespace reprise::test
