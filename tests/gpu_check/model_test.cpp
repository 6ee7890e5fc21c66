// Whole models with the released head sizes, on the device and in plain loops.
#include <cmath>

#include "backends/cuda/tensor_cores.h"
#include "backends/gpu/gpu_backend.h"
#include "tests/backends/plain_ops.h"
#include "tests/backends/support.h"
#include "tests/backends/wrapped_device.h"
#include "tests/gpu_check/standin.h"
#include "tests/gpu_check/streams.h"

namespace reprise::test {
namespace {

// Puts CUDA's kernels on a software device, which imitates them.
class WithTensorCores final : public WrappedDevice {
public:
    [[nodiscard]] const gpu::MatrixUnits* matrix_units() const override { return &units_; }

private:
    cuda::TensorCores units_;
};

// The root mean square error of the log-probabilities of two streams, over prompt chunks and decoding steps.
double error_of(const Program& program, bool exact) {
    constexpr int kLength = 84;
    const bool imitates = gpu_device()->info().type == gpu::DeviceType::kSoftware;
    const auto backend =
        make_gpu_backend(program, imitates ? std::make_shared<WithTensorCores>() : gpu_device(), {.exact = exact});
    Streams streams(*backend, 2, kLength);
    Random random(1);
    for (int i = 0; i <= kLength; ++i) streams.tokens.push_back(pick(random, 0, kTinyShape.vocab - 1));
    streams.prompt_length = kLength + 1;
    streams.sampling.logprobs = true;
    const auto expected = plain_logprobs(program, std::span(streams.tokens).first(kLength));

    double squares = 0;
    int position = 0;
    for (const int rows : {45, 1, 1, 1, 1, 1, 3, 31}) {
        for (const SequenceResult& result : streams.step(2, rows, rows)) {
            for (int row = 0; row < rows; ++row) {
                const TokenChoice& choice = result.choices.at(row);
                squares += std::pow(choice.logprob - expected[position + row][choice.token], 2);
            }
        }
        position += rows;
    }
    return std::sqrt(squares / (2 * kLength));
}

}  // namespace

TEST_CASE("whole models agree with their equations", "[.gpu]") {
    ModelConfig transformer = qwen35_config(kTinyShape);
    transformer.architecture = "qwen3";
    transformer.layers = 2;
    transformer.attention.head_size = 128;
    for (const ModelConfig& config : {qwen35_config(kTinyShape), transformer}) {
        // Matrix units round activations to 16 bits. Quantised weights meet 8-bit ones, which cost the CPU 0.09 here.
        for (const auto& [type, bound] : {std::pair(WeightType::kBF16, 0.005), {WeightType::kQ4_K, 0.1}}) {
            const Program program = make_standin(config, type);
            for (const bool exact : {true, false}) {
                const double error = error_of(program, exact);
                CAPTURE(config.architecture, info_of(type).name, exact, error);
                CHECK(error < bound);
            }
        }
    }
}

}  // namespace reprise::test
