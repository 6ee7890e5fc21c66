#include <cstdio>

#include "backends/gpu/allocation.h"
#include "backends/gpu/matmul_job.h"
#include "backends/gpu/sampler.h"
#include "tests/backends/support.h"
#include "tests/gpu_check/profiler.h"
#include "tests/gpu_check/timing.h"

namespace reprise::test {
namespace {

struct SamplingSetting {
    std::string name;
    SamplingParams params;
    bool masked = false;
};

std::vector<SamplingSetting> usual_settings() {
    const SamplingParams qwen{.temperature = 0.7F, .top_k = 20, .top_p = 0.8F};
    SamplingParams penalized = qwen;
    penalized.presence_penalty = 1.5F;
    SamplingParams scored = qwen;
    scored.logprobs = true;
    scored.top_logprobs = 5;
    return {{"greedy", {.temperature = 0}},
            {"temperature", {}},
            {"top-p", {.top_p = 0.8F}},
            {"top-p with a nucleus of thousands", {.top_p = 0.95F}},
            {"min-p", {.min_p = 0.05F}},
            {"top-k and top-p", qwen},
            {"top-k, top-p and a penalty", penalized},
            {"top-k, top-p and a mask", qwen, true},
            {"top-k, top-p and logprobs", scored}};
}

// As a language model's: a few likely tokens, and a long tail with about a tenth of the mass.
std::vector<float> peaked_logits(Random& random, int vocab) {
    std::vector<float> logits = random_floats(random, vocab, 0, 2);
    for (int rank = 1; rank <= 100; ++rank)
        logits[pick(random, 0, vocab - 1)] = std::log(static_cast<float>(vocab)) + 4 - 2 * std::log(1.0F * rank);
    return logits;
}

void time_sampler(const std::string& name, const SamplingSetting& setting, int rows, int vocab,
                  const DeviceRates& rates) {
    gpu::Device& device = *gpu_device();
    const gpu::Staging staging(device);
    Random random;
    const size_t row_bytes = sizeof(float) * gpu::stride_of(vocab);
    const auto logits = device.allocate(rows * row_bytes, gpu::Place::kDevice);
    const std::vector<float> row = peaked_logits(random, vocab);
    for (int i = 0; i < rows; ++i) staging.upload(std::as_bytes(std::span(row)), {logits.get(), i * row_bytes});

    std::vector<Token> reply(1000);
    for (Token& token : reply) token = pick(random, 0, vocab - 1);
    std::vector<uint32_t> mask(gpu::groups_for(vocab, 32));
    std::ranges::generate(mask, std::ref(random));
    std::vector<SamplingParams> params(rows, setting.params);
    std::vector<gpu::SampleJob> jobs(rows);
    for (int i = 0; i < rows; ++i) {
        params[i].seed = i;
        jobs[i] = {{.params = &params[i],
                    .earlier = reply,
                    .mask = setting.masked ? mask.data() : nullptr,
                    .logprobs = params[i].logprobs}};
    }

    gpu::Sampler sampler(device, vocab, rows, rows);
    std::vector<std::byte> tables(rows * (size_t{64} << 10));
    const auto place = device.allocate(tables.size(), gpu::Place::kDevice);
    gpu::StepInputs inputs(tables, place->address, gpu::aligned(sizeof(gpu::Pass)));
    const gpu::Pass pass{.samples = sampler.describe(jobs, 0, inputs), .row_count = rows};
    if (!inputs.fits()) throw std::logic_error("the sampler's tables do not fit");
    std::memcpy(tables.data(), &pass, sizeof pass);
    staging.upload(tables, {place.get()});

    std::vector<gpu::Launch> launches;
    sampler.lower(place->address, rows, logits->address, launches);
    const double seconds = seconds_alone(device, launches);
    TokenChoice choice;
    if (!sampler.read(rows - 1, choice)) throw std::runtime_error("the sampler found no token");
    std::printf("%s: %.1f us, where one read of the logits takes %.1f;", name.c_str(), 1e6 * seconds,
                1e6 * rates.least_seconds({.bytes = static_cast<double>(rows * row_bytes)}));
    for (const gpu::Launch& launch : launches)
        std::printf(" %s %.1f", std::string(launch.kernel).c_str(), 1e6 * seconds_alone(device, {launch}));
    std::puts("");
}

}  // namespace

std::vector<Timing> sampling_timings(std::string_view words, int scale) {
    std::vector<Timing> timings;
    for (const int rows : {1, 128 / scale}) {
        for (const SamplingSetting& setting : usual_settings()) {
            const std::string name =
                "sampling alone, " + std::to_string(rows) + (rows == 1 ? " row, " : " rows, ") + setting.name;
            if (!has_words(name, words)) continue;
            timings.emplace_back(
                [=](const DeviceRates& rates) { time_sampler(name, setting, rows, kQwenVocab / scale, rates); });
        }
    }
    return timings;
}

}  // namespace reprise::test
