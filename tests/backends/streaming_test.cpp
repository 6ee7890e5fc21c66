// The kernel that streams the CPU's panels must give the very bits of the CPU's tiles, so a change to either fails
// here.
#include <limits>

#include "backends/cpu/kernels/experts.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/weights.h"
#include "backends/split/bit_probe.h"
#include "tests/backends/support.h"
#include "tests/backends/wrapped_device.h"

namespace reprise::test {
namespace {

class FloatRows {
public:
    FloatRows(Random& random, int count, int width)
        : memory_(count * cpu::Rows::stride_for(width) * sizeof(float)),
          rows_{memory_.at<float>(), cpu::Rows::stride_for(width)},
          count_(count),
          width_(width) {
        for (int row = 0; row < count; ++row) std::ranges::copy(random_floats(random, width, 0.3F, 2), rows_[row]);
    }

    [[nodiscard]] cpu::Rows rows() const { return rows_; }
    [[nodiscard]] std::vector<uint32_t> bits() const {
        std::vector<uint32_t> all(static_cast<size_t>(count_) * width_);
        for (int row = 0; row < count_; ++row) std::memcpy(&all[row * width_], rows_[row], sizeof(float) * width_);
        return all;
    }

private:
    MappedMemory memory_;
    cpu::Rows rows_;
    int count_;
    int width_;
};

// Streams every product, and counts the results that the device gave and those that it left to the CPU.
struct StreamBench final : cpu::Multiplier {
    // Chunks are so small that most matrices and inputs take several.
    explicit StreamBench(const std::shared_ptr<gpu::Device>& device = gpu_device(), size_t chunk_bytes = 150'000)
        : queue(*device), streamer(device, queue, {chunk_bytes, size_t{1} << 20, size_t{1} << 20}) {}

    [[nodiscard]] bool takes(const cpu::PackedMatrix& /*matrix*/, int /*step_rows*/) const override { return true; }
    void multiply(std::span<cpu::BulkProduct> products, const cpu::Seating& seating, ThreadPool& threads) override {
        streamer.multiply(products, seating, threads);
        for (const cpu::BulkProduct& product : products) {
            const int width = product.matrix->panel_rows;
            for (int panel = 0; panel < product.matrix->panels() / seating.experts; ++panel) {
                for (const cpu::RowGroup& group : seating.groups) {
                    const float* first = product.results + (panel * seating.seats + group.first_seat) * width;
                    for (const float x : std::span(first, group.rows * width)) ++(std::isfinite(x) ? given : left);
                }
            }
        }
    }

    // `run` adds to the rows that it is given.
    bool agrees(int rows, int width, const auto& run) {
        given = left = 0;
        const auto bits = [&](cpu::Multiplier* multiplier) {
            Random random(2);
            const FloatRows out(random, rows, width);
            workers.multiplier = multiplier;
            run(out.rows());
            return out.bits();
        };
        return bits(nullptr) == bits(this);
    }

    bool agrees_on(const Matrix& matrix, cpu::Rows in, int rows) {
        const cpu::Weights weights({&matrix, 1}, workers);
        return agrees(rows, matrix.rows, [&](cpu::Rows out) {
            const cpu::Product product{.weights = &weights[0], .out = out};
            const cpu::Matmul job{.in = in, .rows = rows, .products = {&product, 1}};
            cpu::matmul({&job, 1}, workers);
        });
    }

    gpu::SubmitQueue queue;
    split::Streamer streamer;
    cpu::Workers workers{2, {size_t{1} << 20, size_t{16} << 20}};
    int given = 0;
    int left = 0;
};

// The others round a product before they add it, as only some devices do.
bool cpu_fuses() {
    return HWY_ARCH_ARM_A64 || cpu::running_target() <= HWY_AVX2;
}

void check_dense(StreamBench& bench, const WeightTypeInfo& info) {
    Random random(1);
    const int cols = 256 + std::max(info.block_values, 16);
    const FloatRows in(random, 67, cols);
    CHECK(bench.agrees_on(random_matrix(random, info, 85, cols, false), in.rows(), 67));
    CHECK((bench.given >= 67 * 85 && bench.left == 0));

    // The largest sums that the integers can reach.
    for (int row = 0; row < 2; ++row) std::fill_n(in.rows()[row], cols, row == 0 ? 3.0F : -3.0F);
    CHECK(bench.agrees_on(random_matrix(random, info, 32, cols, true), in.rows(), 3));
    CHECK((bench.given == 3 * 32 && bench.left == 0));
}

void check_experts(StreamBench& bench, const WeightTypeInfo& info, const WeightTypeInfo& gate_info) {
    constexpr int kExperts = 4;
    constexpr int kRows = 13;
    constexpr int kWidth = 256;
    const int inner = std::max(info.block_values, 96);
    Random random(1);
    const std::array matrices{random_matrix(random, gate_info, kExperts * inner, kWidth, false),
                              random_matrix(random, info, kExperts * inner, kWidth, false),
                              random_matrix(random, info, kExperts * 32, inner, false)};
    const cpu::Weights weights(matrices, bench.workers);
    const FloatRows in(random, kRows, kWidth);
    const FloatRows scores(random, kRows, kExperts);
    for (int row = 0; row < kRows; ++row) scores.rows()[row][1] = -100;  // so that one is not sent
    // Small inputs keep silu from making any that are tiny.
    const ExpertsOp op{.norm = {std::vector(kWidth, 1e-3F), 1e-6F}, .used = 2};
    CHECK(bench.agrees(kRows, 32, [&](cpu::Rows out) {
        cpu::run_experts({&op, kExperts, &weights[0], &weights[1], &weights[2], kRows, in.rows(), scores.rows(), out},
                         bench.workers);
    }));
    CHECK((bench.given == kRows * op.used * (2 * inner + 32) && bench.left == 0));
}

}  // namespace

TEST_CASE("streamed products of every type have the CPU's bits, dense and routed, beside any CPU", "[.gpu]") {
    for_each_instruction_set([] {
        StreamBench bench;
        const WeightTypeInfo* previous = kWeightTypes;
        for (const WeightTypeInfo& info : kWeightTypes) {
            CAPTURE(info.name);
            const bool passed = split::choose_kernel(bench.streamer, info.type);
            REQUIRE((passed || !cpu_fuses()));
            if (!passed) continue;
            check_dense(bench, info);
            check_experts(bench, info, *std::exchange(previous, &info));
        }
    });
}

TEST_CASE("without a fused fma, a streamed product still rounds once", "[.gpu]") {
    if (!cpu_fuses()) SKIP("this CPU has no fma");
    StreamBench bench;
    bench.streamer.set_kernel(WeightType::kF32, "streamed_soft");
    // Each sum is c + a * b, where the product is within a last bit of a tie, or cancels most of c.
    constexpr int kCount = 64;
    Random random(1);
    std::vector<float> weights(kCount * 16);
    const FloatRows in(random, kCount, 16);
    for (int i = 0; i < kCount; ++i) {
        const float near_one = 1 + 0x1p-23F * static_cast<float>(i % 8 - 4);
        weights[16 * i] = (i % 2 == 0 ? 1.0F : -1.0F) * (1 + 0x1p-23F * static_cast<float>(i >> 4));
        weights[16 * i + 1] = (i / 8 % 2 == 0 ? 1.0F : -1.0F) * near_one;
        in.rows()[i][0] = 1;
        in.rows()[i][1] = std::ldexp(near_one, std::array{0, -1, -23, -24, -25, -26, 1, 24}[i / 8]);
    }
    CHECK(bench.agrees_on(matrix_of(WeightType::kF32, kCount, 16, weights), in.rows(), kCount));
    CHECK(bench.left == 0);
    for (const WeightType type : {WeightType::kQ5_1, WeightType::kQ4_K}) {
        bench.streamer.set_kernel(type, "streamed_soft");
        check_dense(bench, info_of(type));
    }
}

TEST_CASE("a streamed product leaves to the CPU only what might be subnormal or is not finite", "[.gpu]") {
    if (!cpu_fuses()) SKIP("this CPU has no fma");
    constexpr int kOutputs = 32;
    constexpr int kCols = 256;
    StreamBench bench;
    Random random(1);
    const FloatRows in(random, 20, kCols);
    const std::array factors{0.0F, 1e-6F, 1e-25F, 1e-35F, std::numeric_limits<float>::infinity(), std::nanf("")};
    for (size_t i = 0; i < factors.size(); ++i) {
        for (float& x : std::span(in.rows()[2 * i], kCols)) x *= factors[i];
    }
    for (const WeightType type : {WeightType::kBF16, WeightType::kQ4_1, WeightType::kQ2_K, WeightType::kMXFP4}) {
        CAPTURE(info_of(type).name);
        REQUIRE(split::choose_kernel(bench.streamer, type));
        CHECK(bench.agrees_on(random_matrix(random, info_of(type), kOutputs, kCols, false), in.rows(), 20));
        CHECK(bench.left == 4 * kOutputs);
    }

    // The first row of weights has scales so small that they are subnormal, as halves or as floats.
    for (const auto [type, scale, left] : {std::tuple(WeightType::kQ4_1, 1e-6F, 0), {WeightType::kMXFP4, 1e-38F, 1}}) {
        const WeightTypeInfo info = info_of(type);
        std::vector<std::byte> bytes(kOutputs * row_bytes(type, kCols));
        random_matrix(random, info, kOutputs, kCols, false).read_rows(0, bytes);
        for (size_t at = 0; at < row_bytes(type, kCols); at += info.block_bytes) {
            set_block_scale(type, &bytes[at], scale, scale);
        }
        CHECK(bench.agrees_on(matrix_of(type, kOutputs, kCols, bytes), {in.rows()[1], in.rows().stride}, 1));
        CHECK(bench.left == left);
    }
}

TEST_CASE("a streamer serves again after a copy has failed", "[.gpu]") {
    if (!cpu_fuses()) SKIP("this CPU has no fma");
    struct Flaky final : WrappedDevice {
        void copy(gpu::Region from, gpu::Region to, size_t bytes) override {
            if (--copies_left == 0) throw std::runtime_error("a copy failed");
            WrappedDevice::copy(from, to, bytes);
        }

        int copies_left = 0;
    };
    const auto device = std::make_shared<Flaky>();
    StreamBench bench(device, 40'000);
    REQUIRE(split::choose_kernel(bench.streamer, WeightType::kQ8_0));
    Random random(1);
    const Matrix matrix = random_matrix(random, info_of(WeightType::kQ8_0), 320, 512, false);
    const FloatRows in(random, 5, 512);
    device->copies_left = 4;
    CHECK_THROWS(bench.agrees_on(matrix, in.rows(), 5));
    CHECK(bench.agrees_on(matrix, in.rows(), 5));
    CHECK(bench.left == 0);
}

}  // namespace reprise::test
