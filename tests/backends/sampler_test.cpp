#include "backends/cpu/kernels/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "sampling/noise.h"
#include "tests/backends/support.h"

namespace reprise::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The definition of sampling, with a full sort.
Token plain_sample(std::vector<float> logits, const cpu::SampleRow& row) {
    const SamplingParams& params = *row.params;
    const std::span<const Token> history = row.earlier;
    for (Token token = 0; token < std::ssize(logits); ++token) {
        float& logit = logits[token];
        if (std::ranges::count(history, token) > 0) {
            logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
        }
        const auto count = static_cast<float>(std::ranges::count(history.subspan(row.prompt_length), token));
        if (count > 0) logit -= params.presence_penalty + params.frequency_penalty * count;
        if (row.mask != nullptr && (row.mask[token / 32] >> token % 32 & 1) == 0) logit = -kInfinity;
    }
    for (const auto& [token, bias] : params.logit_bias) logits[token] += bias;

    std::vector<Token> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](Token token) { return logits[token]; });
    if (params.temperature == 0) return order[0];
    if (params.top_k > 0) order.resize(std::min<size_t>(order.size(), params.top_k));

    const auto score = [&](Token token) { return (double{logits[token]} - logits[order[0]]) / params.temperature; };
    double total = 0;
    for (const Token token : order) total += std::exp(score(token));
    const Noise noise(params, static_cast<int>(history.size()));
    Token winner = order[0];
    double ahead = 0;
    for (const Token token : order) {
        if (ahead >= params.top_p * total || std::exp(score(token)) < params.min_p) break;
        if (score(token) + noise.gumbel(token) > score(winner) + noise.gumbel(winner)) winner = token;
        ahead += std::exp(score(token));
    }
    return winner;
}

class Sampler {
public:
    explicit Sampler(int vocab) : workers_(1, cpu::sampler_scratch(vocab)), logits_(cpu::Rows::stride_for(vocab) * 4) {}

    std::optional<TokenChoice> operator()(const std::vector<float>& logits, cpu::SampleRow row) const {
        row.logits = logits_.at<float>();
        row.vocab = static_cast<int>(logits.size());
        std::ranges::copy(logits, row.logits);
        TokenChoice choice;
        return cpu::sample(row, workers_.scratch(0), choice) ? std::optional(choice) : std::nullopt;
    }

private:
    cpu::Workers workers_;
    MappedMemory logits_;
};

SamplingParams random_params(Random& random, int vocab) {
    const auto one_of = [&](std::initializer_list<float> values) { return values.begin()[random() % values.size()]; };
    SamplingParams params{
        .temperature = one_of({0, 0.3F, 1, 1, 1.9F}),
        .top_k = static_cast<int>(one_of({0, 0, 1, 7, 40, 600, 5000})),
        .top_p = one_of({1, 1, 0.95F, 0.53F, 0.01F, 0}),
        .min_p = one_of({0, 0, 0.05F, 1}),
        .repetition_penalty = one_of({1, 1, 1.3F, 0.8F}),
        .presence_penalty = one_of({0, 0, 1.5F}),
        .frequency_penalty = one_of({0, 0, -0.7F}),
        .seed = random(),
        .top_logprobs = pick(random, 0, kMaxTopLogprobs),
    };
    if (random() % 3 == 0) params.logit_bias = {{pick(random, 0, vocab - 1), 6}, {pick(random, 0, vocab - 1), -100}};
    return params;
}

}  // namespace

TEST_CASE("sampling agrees with its definition") {
    constexpr int kVocab = 1203;
    for_each_instruction_set([] {
        const Sampler sample(kVocab);
        for (unsigned seed = 0; seed < 600; ++seed) {
            CAPTURE(seed);
            Random random(seed);
            std::vector<float> logits = random_floats(random, kVocab, 0, 2);
            for (float& logit : logits) logit = seed % 4 == 0 ? std::round(logit) : logit;  // ties
            std::vector<Token> history(40);
            for (Token& token : history) token = pick(random, 0, 12);
            for (const Token token : history) logits[token] += 1;
            std::vector<uint32_t> mask(kVocab / 32 + 1);
            std::ranges::generate(mask, random);
            const SamplingParams params = random_params(random, kVocab);
            cpu::SampleRow row{.params = &params,
                               .earlier = history,
                               .prompt_length = 25,
                               .mask = seed % 5 == 0 ? mask.data() : nullptr,
                               .logprobs = true};
            const Token expected = plain_sample(logits, row);
            row.earlier = std::span(history).first(37);
            row.latest = std::span(history).last(3);
            const TokenChoice choice = sample(logits, row).value();
            REQUIRE(choice.token == expected);

            double mass = 0;
            for (const float logit : logits) mass += std::exp(double{logit});
            REQUIRE(std::abs(choice.logprob - (logits[expected] - std::log(mass))) < 5e-6);
            REQUIRE(std::ssize(choice.top) == params.top_logprobs);
            for (const auto [token, logprob] : choice.top) {
                REQUIRE(token == std::ranges::max_element(logits) - logits.begin());
                REQUIRE(std::abs(logprob - (std::exchange(logits[token], -kInfinity) - std::log(mass))) < 5e-6);
            }
        }
    });
}

TEST_CASE("draws follow the distribution, over seeds and over positions") {
    constexpr int kDraws = 20000;
    const Sampler sample(4);
    const std::vector<float> logits{std::log(0.5F), std::log(0.3F), std::log(0.15F), std::log(0.05F)};
    const std::vector<Token> history(kDraws);
    using Shares = std::array<double, 4>;
    for (const auto& [top_p, shares] :
         {std::pair(1.0F, Shares{0.5, 0.3, 0.15, 0.05}), std::pair(0.75F, Shares{0.625, 0.375, 0, 0})}) {
        for (const bool by_seed : {true, false}) {
            std::array<int, 4> counts{};
            for (unsigned i = 0; i < kDraws; ++i) {
                const SamplingParams params{.top_p = top_p, .seed = by_seed ? i : 0};
                const int position = by_seed ? 0 : static_cast<int>(i);
                ++counts.at(sample(logits, {.params = &params,
                                            .earlier = std::span(history).first(position),
                                            .prompt_length = position})
                                ->token);
            }
            for (int token = 0; token < 4; ++token) {
                const double mean = kDraws * shares[token];
                CHECK(std::abs(counts[token] - mean) <= 4 * std::sqrt(mean * (1 - shares[token])));
            }
        }
    }
}

TEST_CASE("a row with NaN or with nothing allowed is an error") {
    for_each_instruction_set([] {
        const Sampler sample(40);
        const SamplingParams params;
        for (const float bad : {std::nanf(""), -std::nanf(""), kInfinity}) {
            std::vector<float> logits(40);
            logits[5] = bad;
            CHECK(!sample(logits, {.params = &params}));
        }
        const std::array<uint32_t, 2> nothing{};
        CHECK(!sample(std::vector<float>(40), {.params = &params, .mask = nothing.data()}));
    });
}

}  // namespace reprise::test
