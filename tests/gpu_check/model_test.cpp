// Whole models with the released head sizes, on the device and in plain loops.
#include <cmath>

#include "backends/gpu/gpu_backend.h"
#include "tests/backends/devices.h"
#include "tests/backends/plain_ops.h"
#include "tests/backends/support.h"
#include "tests/gpu_check/standin.h"
#include "tests/gpu_check/streams.h"

namespace reprise::test {
namespace {

constexpr int kModelTokens = 84;
// The bound on any one token, in bounds on the typical error. The MoE uses every expert, so its routing is pinned.
constexpr double kWorstToken = 4;

using Logprobs = std::vector<std::vector<double>>;

struct LogprobErrors {
    double typical = 0;  // the root mean square
    double worst = 0;
};

// Of two streams, over prompt chunks and decoding steps.
LogprobErrors errors_of(const Program& program, std::span<const Token> tokens, const Logprobs& expected,
                        const GpuOptions& options) {
    const auto backend = make_gpu_backend(program, gpu_device(), options);
    Streams streams(*backend, 2, kModelTokens);
    streams.tokens.assign(tokens.begin(), tokens.end());
    streams.prompt_length = kModelTokens + 1;
    streams.sampling.logprobs = true;

    double squares = 0;
    double worst = 0;
    int position = 0;
    for (const int rows : {45, 1, 1, 1, 1, 1, 3, 31}) {
        for (const SequenceResult& result : streams.step(2, rows, rows)) {
            for (int row = 0; row < rows; ++row) {
                const TokenChoice& choice = result.choices.at(row);
                const double error = choice.logprob - expected[position + row][choice.token];
                squares += error * error;
                worst = std::max(worst, std::abs(error));
            }
        }
        position += rows;
    }
    return {std::sqrt(squares / (2 * kModelTokens)), worst};
}

// The root mean square error that 8-bit inputs, in blocks of 32, cost the equations themselves.
double cost_of_rounding(const Program& program, std::span<const Token> tokens, const Logprobs& expected) {
    const Logprobs rounded = plain_logprobs(program, tokens.first(kModelTokens), 32);
    double squares = 0;
    for (int t = 0; t < kModelTokens; ++t) {
        for (int token = 0; token < kTinyVocab; ++token) squares += std::pow(rounded[t][token] - expected[t][token], 2);
    }
    return std::sqrt(squares / (kModelTokens * kTinyVocab));
}

}  // namespace

TEST_CASE("whole models agree with their equations", "[.gpu]") {
    Random random(1);
    std::vector<Token> tokens(kModelTokens + 1);
    for (Token& token : tokens) token = pick(random, 0, kTinyVocab - 1);
    for (const Standin& standin : tiny_standins()) {
        const ModelConfig& config = standin.config;
        for (const WeightType type : {WeightType::kBF16, WeightType::kQ4_K}) {
            const Program program = make_standin(config, type);
            const Logprobs expected = plain_logprobs(program, std::span(tokens).first(kModelTokens));
            for (const bool exact : {true, false}) {
                if (exact && is_emulated()) continue;  // it is slow, and other tests have those kernels
                // Only the portable kernels round inputs to 8 bits. An error taken over kModelTokens tokens is itself
                // uncertain by 8%.
                const bool rounds = is_quantized(type) && (exact || gpu_device()->matrix_units() == nullptr);
                const double bound = rounds ? 1.25 * cost_of_rounding(program, tokens, expected) : 0.005;
                const auto [error, worst] = errors_of(program, tokens, expected, {.exact = exact});
                CAPTURE(config.architecture, info_of(type).name, exact, error, worst, bound);
                CHECK(error < bound);
                CHECK(worst < kWorstToken * bound);
            }
        }
    }
}

TEST_CASE("with int8, whole models agree with their equations", "[.gpu]") {
    std::vector<Standin> standins = int8_twins(tiny_standins(), gpu_device()->matrix_units());
    if (standins.empty()) SKIP("the device has no int8 matrix units");
    if (is_emulated()) standins.resize(1);  // it is slow
    Random random(1);
    std::vector<Token> tokens(kModelTokens + 1);
    for (Token& token : tokens) token = pick(random, 0, kTinyVocab - 1);
    for (const Standin& standin : standins) {
        const Program program = make_standin(standin.config, standin.type);
        const Logprobs expected = plain_logprobs(program, std::span(tokens).first(kModelTokens));
        const double bound = 1.25 * cost_of_rounding(program, tokens, expected);
        const auto [error, worst] = errors_of(program, tokens, expected, {.int8 = true});
        CAPTURE(standin.name, error, worst, bound);
        CHECK(error < bound);
        CHECK(worst < kWorstToken * bound);
    }
}

}  // namespace reprise::test
