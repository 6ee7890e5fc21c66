#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "sampling/noise.h"
#include "tests/backends/support.h"

namespace reprise::test {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A row of logits, and all that bears on the choice of its token.
struct SampleCase {
    std::vector<float> logits;
    SamplingParams params;
    std::vector<Token> history;
    int prompt_length = 0;
    std::vector<uint32_t> mask;  // or empty

    [[nodiscard]] const uint32_t* mask_or_null() const { return mask.empty() ? nullptr : mask.data(); }
};

// The definition of sampling, with a full sort.
inline Token plain_sample(const SampleCase& row) {
    const SamplingParams& params = row.params;
    std::vector<float> logits = row.logits;
    std::map<Token, float> counts;
    for (int i = 0; i < std::ssize(row.history); ++i) counts[row.history[i]] += i >= row.prompt_length ? 1 : 0;
    for (const auto& [token, count] : counts) {
        float& logit = logits[token];
        logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
        if (count > 0) logit -= params.presence_penalty + params.frequency_penalty * count;
    }
    for (const auto& [token, bias] : params.logit_bias) logits[token] += bias;
    for (size_t token = 0; token < logits.size() && !row.mask.empty(); ++token) {
        if ((row.mask[token / 32] >> token % 32 & 1) == 0) logits[token] = -kInfinity;
    }

    std::vector<Token> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](Token token) { return logits[token]; });
    if (params.temperature == 0) return order[0];
    if (params.top_k > 0) order.resize(std::min<size_t>(order.size(), params.top_k));

    const auto score = [&](Token token) { return (double{logits[token]} - logits[order[0]]) / params.temperature; };
    double total = 0;
    for (const Token token : order) total += std::exp(score(token));
    const Noise noise(params, static_cast<int>(row.history.size()));
    Token winner = order[0];
    double ahead = 0;
    for (const Token token : order) {
        if (ahead >= params.top_p * total || std::exp(score(token)) < params.min_p) break;
        if (score(token) + noise.gumbel(token) > score(winner) + noise.gumbel(winner)) winner = token;
        ahead += std::exp(score(token));
    }
    return winner;
}

inline void require_plain_logprobs(const SampleCase& row, const TokenChoice& choice) {
    std::vector<float> logits = row.logits;
    double mass = 0;
    for (const float logit : logits) mass += std::exp(double{logit});
    REQUIRE(std::abs(choice.logprob - (logits[choice.token] - std::log(mass))) < 5e-6);
    REQUIRE(std::ssize(choice.top) == row.params.top_logprobs);
    for (const TokenLogprob& entry : choice.top) {
        REQUIRE(entry.token == std::ranges::max_element(logits) - logits.begin());
        REQUIRE(std::abs(entry.logprob - (std::exchange(logits[entry.token], -kInfinity) - std::log(mass))) < 5e-6);
    }
}

// One in four has ties, and one in five a mask.
inline SampleCase random_sample_case(unsigned seed, int vocab) {
    Random random(seed);
    SampleCase row{
        .logits = random_floats(random, vocab, 0, 2), .history = std::vector<Token>(40), .prompt_length = 25};
    for (float& logit : row.logits) logit = seed % 4 == 0 ? std::round(logit) : logit;
    for (Token& token : row.history) token = pick(random, 0, 12) * (vocab / 13);
    for (const Token token : row.history) row.logits[token] += 1;
    row.mask.resize(seed % 5 == 0 ? vocab / 32 + 1 : 0);
    std::ranges::generate(row.mask, std::ref(random));

    const auto one_of = [&](std::initializer_list<float> values) { return values.begin()[random() % values.size()]; };
    row.params = {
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
    if (random() % 3 == 0) {
        row.params.logit_bias = {{pick(random, 0, vocab - 1), 6}, {pick(random, 0, vocab - 1), -100}};
    }
    return row;
}

}  // namespace reprise::test
