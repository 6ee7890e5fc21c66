#include "backends/split/bit_probe.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "backends/cpu/kernels/matmul.h"
#include "backends/weights/random_blocks.h"

namespace reprise::split {
namespace {

constexpr int kProbeRows = 9;
constexpr int kProbeOutputs = 64;
constexpr int kProbeCols = 512;

cpu::PackedMatrix probe_shape(WeightType type) {
    return {{.type = type, .rows = kProbeOutputs, .cols = kProbeCols}, cpu::panel_rows()};
}

// Takes every product, and notes whether the CPU will have to redo any of it.
class ProbeWitness final : public cpu::Multiplier {
public:
    explicit ProbeWitness(Streamer& streamer) : streamer_(streamer) {}

    [[nodiscard]] bool takes(const cpu::PackedMatrix& /*matrix*/, int /*step_rows*/) const override { return true; }
    void multiply(std::span<cpu::BulkProduct> products, const cpu::Seating& seating, ThreadPool& threads) override {
        streamer_.multiply(products, seating, threads);
        all_finite = std::all_of(products[0].results, products[0].results + kProbeRows * kProbeOutputs,
                                 [](float x) { return std::isfinite(x); });
    }

    bool all_finite = false;

private:
    Streamer& streamer_;
};

bool gives_cpu_bits(Streamer& streamer, WeightType type) {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): every start must decide alike
    std::vector<std::byte> blocks(kProbeOutputs * row_bytes(type, kProbeCols));
    fill_with_random_blocks(type, 0.02F, random, blocks);
    cpu::PackedMatrix matrix = probe_shape(type);
    const MappedMemory panels(matrix.bytes());
    matrix.data = panels.at<uint8_t>();
    matrix.pack_rows(0, blocks);

    constexpr size_t kResults = size_t{kProbeRows} * kProbeOutputs;
    constexpr size_t kInputs = size_t{kProbeRows} * kProbeCols;
    const MappedMemory memory((kInputs + 2 * kResults) * sizeof(float));
    auto* const inputs = memory.at<float>();
    std::generate_n(inputs, kInputs, [&] { return std::normal_distribution<float>()(random); });
    cpu::Workers workers(1, cpu::matmul_scratch(kProbeRows, kProbeCols));
    const auto multiply = [&](float* out, cpu::Multiplier* multiplier) {
        const cpu::Product product{.weights = &matrix, .out = {out, kProbeOutputs}};
        const cpu::Matmul job{.in = {inputs, kProbeCols}, .rows = kProbeRows, .products = {&product, 1}};
        workers.multiplier = multiplier;
        cpu::matmul({&job, 1}, workers);
        return std::as_bytes(std::span(out, kResults));
    };
    ProbeWitness witness(streamer);
    return std::ranges::equal(multiply(inputs + kInputs, nullptr), multiply(inputs + kInputs + kResults, &witness)) &&
           witness.all_finite;
}

}  // namespace

void cover_probe(StreamSizes& sizes, WeightType type) {
    sizes.cover(std::array{probe_shape(type)}, 1, kProbeRows, kProbeRows);
}

bool choose_kernel(Streamer& streamer, WeightType type) {
    streamer.set_kernel(type, "streamed");
    if (gives_cpu_bits(streamer, type)) return true;
    // Floats take an fma for every weight, so doing without one would leave a GPU slower than the CPU.
    if (!is_quantized(type) && streamer.device().type != gpu::DeviceType::kSoftware) return false;
    streamer.set_kernel(type, "streamed_soft");
    return gives_cpu_bits(streamer, type);
}

}  // namespace reprise::split
