#include <array>
#include <cstring>

#include "backends/gpu/matrix_units.h"
#include "backends/gpu/sampler.h"
#include "tests/backends/devices.h"
#include "tests/backends/plain_sampler.h"

namespace reprise::test {
namespace {

using Choices = std::vector<std::optional<TokenChoice>>;

// Runs the device's sampler on rows of one length. The last few tokens of each history are on the device alone.
class DeviceSampler {
public:
    DeviceSampler(int vocab, int tile_rows)
        : device_(gpu_device()),
          stride_(gpu::stride_of(vocab)),
          sampler_(*device_, vocab, tile_rows, tile_rows),
          logits_(device_->allocate(sizeof(float) * stride_ * tile_rows, gpu::Place::kHost)),
          inputs_(device_->allocate(size_t{4} << 20, gpu::Place::kHost)) {
        std::vector<gpu::Launch> launches;
        sampler_.lower(inputs_->address, tile_rows, logits_->address, launches);
        recording_ = device_->record(launches);
    }

    Choices operator()(std::span<const SampleCase> rows, bool logprobs = false) {
        gpu::StepInputs inputs({inputs_->host, inputs_->bytes}, inputs_->address, 256);
        const gpu::Address tokens = inputs.put(std::vector<Token>(rows.size(), -1));
        std::memset(logits_->host, 0xFF, logits_->bytes);
        std::vector<gpu::SampleJob> requests;
        for (size_t i = 0; i < rows.size(); ++i) {
            const SampleCase& row = rows[i];
            std::memcpy(logits_->host + sizeof(float) * stride_ * i, row.logits.data(), 4 * row.logits.size());
            const size_t latest = std::min(row.history.size(), i % 20);
            requests.push_back({{.params = &row.params,
                                 .earlier = std::span(row.history).first(row.history.size() - latest),
                                 .prompt_length = row.prompt_length,
                                 .mask = row.mask_or_null(),
                                 .given = given,
                                 .logprobs = logprobs},
                                inputs.put(std::span(row.history).last(latest)),
                                static_cast<int>(latest),
                                tokens + sizeof(Token) * i});
        }
        const gpu::Pass pass{.samples = sampler_.describe(requests, 0, inputs),
                             .row_count = static_cast<int>(rows.size())};
        REQUIRE(inputs.fits());
        std::memcpy(inputs_->host, &pass, sizeof pass);
        device_->replay(std::array<const gpu::Recording*, 1>{recording_.get()});
        device_->wait();

        Choices choices;
        for (int i = 0; i < pass.row_count; ++i) {
            TokenChoice choice;
            choices.push_back(sampler_.read(i, choice) ? std::optional(choice) : std::nullopt);
            Token fed = 0;
            std::memcpy(&fed, inputs_->host + (requests[i].token_out - inputs_->address), sizeof fed);
            REQUIRE((fed == choice.token && fed >= 0 && fed < std::ssize(rows[i].logits)));
        }
        return choices;
    }

    std::optional<Token> given;

private:
    std::shared_ptr<gpu::Device> device_;
    size_t stride_;
    gpu::Sampler sampler_;
    std::unique_ptr<gpu::Memory> logits_;
    std::unique_ptr<gpu::Memory> inputs_;
    std::unique_ptr<gpu::Recording> recording_;
};

// With ties, top-p can fall exactly between two tokens.
bool on_boundary(SampleCase row, Token token) {
    const float top_p = row.params.top_p;
    return std::ranges::any_of(std::array{1 - 1e-6F, 1 + 1e-6F}, [&](float factor) {
        row.params.top_p = top_p * factor;
        return plain_sample(row) == token;
    });
}

}  // namespace

TEST_CASE("the device samples by the definition", "[.gpu]") {
    constexpr int kTile = 24;
    unsigned seed = 0;
    int boundaries = 0;
    for (const auto& [vocab, cases] : {std::pair(77, 6000), {1203, 3720}, {9001, 240}, {248320, 48}}) {
        DeviceSampler sample(vocab, kTile);
        for (int tile = 0; tile < cases / kTile; ++tile) {
            std::vector<SampleCase> rows(kTile);
            for (SampleCase& row : rows) row = random_sample_case(seed++, vocab);
            const bool logprobs = tile % 8 == 0;
            const Choices choices = sample(rows, logprobs);
            for (int i = 0; i < kTile; ++i) {
                CAPTURE(vocab, seed - kTile + i);
                REQUIRE(choices[i].has_value());
                if (choices[i]->token != plain_sample(rows[i])) {
                    REQUIRE(on_boundary(rows[i], choices[i]->token));
                    ++boundaries;
                }
                if (logprobs) require_plain_logprobs(rows[i], *choices[i]);
            }
        }
    }
    CHECK(boundaries <= 5);
}

// Draws then fall beyond the nucleus at every depth, and both few and many tokens rank before them.
TEST_CASE("the device samples by the definition from a few likely tokens and a long tail", "[.gpu]") {
    constexpr int kVocab = 20011;
    constexpr int kTile = 24;
    DeviceSampler sample(kVocab, kTile);
    Random random;
    for (unsigned seed = 0; seed < 6 * kTile;) {
        std::vector<SampleCase> rows(kTile);
        for (SampleCase& row : rows) {
            row = random_sample_case(4 * seed++ + 1, kVocab);
            const auto top = static_cast<float>(pick(random, 10, 14));
            for (int rank = 1; rank <= 300; ++rank) row.logits[pick(random, 0, 999)] = top - 1.5F * logf(1.0F * rank);
            row.params.temperature = 1;
            row.params.top_k = 0;
            row.params.top_p = std::array{0.3F, 0.6F, 0.9F, 1.0F}[seed % 4];
            row.params.min_p = seed % 3 == 0 ? 0.001F : 0;
        }
        const Choices choices = sample(rows);
        for (int i = 0; i < kTile; ++i) {
            CAPTURE(seed - kTile + i);
            REQUIRE(choices[i].value().token == plain_sample(rows[i]));
        }
    }
}

TEST_CASE("the device's draws pass a chi-squared test", "[.gpu]") {
    constexpr int kTile = 500;
    constexpr int kDraws = 6 * kTile;
    constexpr std::array<Token, 4> kTokens = {3, 64, 65, 299};
    constexpr std::array kShares = {0.5, 0.3, 0.15, 0.05};
    DeviceSampler sample(300, kTile);
    std::vector<SampleCase> rows(kTile, {.logits = std::vector(300, -kInfinity)});
    // The bounds are exceeded by chance once in 1,000 times, at three degrees of freedom and at one.
    for (const auto& [top_p, kept, mass, bound] : {std::tuple(1.0F, 4, 1.0, 16.27), {0.75F, 2, 0.8, 10.83}}) {
        std::map<Token, int> counts;
        for (uint64_t seed = 0; seed < kDraws;) {
            for (SampleCase& row : rows) {
                for (int i = 0; i < 4; ++i) row.logits[kTokens[i]] = static_cast<float>(std::log(kShares[i]));
                row.params = {.top_p = top_p, .seed = seed++};
            }
            for (const auto& choice : sample(rows)) ++counts[choice.value().token];
        }
        double statistic = 0;
        for (int i = 0; i < kept; ++i) {
            const double mean = kDraws * kShares[i] / mass;
            statistic += std::pow(counts[kTokens[i]] - mean, 2) / mean;
        }
        CHECK(statistic < bound);
        CHECK(std::ssize(counts) == kept);
    }
}

TEST_CASE("on the device, a row with NaN or with nothing allowed fails alone", "[.gpu]") {
    DeviceSampler sample(5000, 16);
    std::vector<SampleCase> rows(10, random_sample_case(1, 5000));
    rows[0].logits[4999] = std::nanf("");
    rows[1].logits[0] = -std::nanf("");
    rows[2].logits[70] = kInfinity;
    rows[3].mask.resize(200);
    rows[4].logits.assign(5000, -kInfinity);
    rows[5].logits[0] = std::nanf("");
    rows[5].mask.assign(200, 2);
    // Neither a mask nor a penalty hides it.
    rows[7].logits[0] = kInfinity;
    rows[7].mask = rows[5].mask;
    rows[8].logits[rows[8].history[0]] = std::nanf("");
    rows[9].logits[rows[9].history[0]] = kInfinity;
    rows[8].params.repetition_penalty = rows[9].params.repetition_penalty = 1.3F;
    const Choices choices = sample(rows);
    CHECK(std::count(choices.begin(), choices.end(), std::nullopt) == 9);
    CHECK(choices[6].value().token == plain_sample(rows[6]));
}

TEST_CASE("the device scores a given token, whatever the settings", "[.gpu]") {
    DeviceSampler sample(5000, 8);
    sample.given = 4321;
    const std::vector rows{random_sample_case(0, 5000), random_sample_case(1, 5000)};
    for (const bool logprobs : {false, true}) {
        const Choices choices = sample(rows, logprobs);
        for (size_t i = 0; i < rows.size(); ++i) {
            CHECK(choices[i].value().token == 4321);
            if (logprobs) require_plain_logprobs(rows[i], *choices[i]);
        }
    }
}

TEST_CASE("the device copes with a flat row, few finite logits, and a token used thousands of times", "[.gpu]") {
    constexpr int kVocab = 70001;
    DeviceSampler sample(kVocab, 4);
    std::vector<SampleCase> rows(4, {.logits = std::vector<float>(kVocab), .params = {.top_logprobs = 20}});
    rows[0].params.top_k = 50;
    rows[1].params.top_p = 0.01F;
    std::fill(rows[2].logits.begin() + 3, rows[2].logits.end(), -kInfinity);
    rows[2].params.top_k = 9;
    rows[3].params = {.temperature = 0, .frequency_penalty = 0.001F};
    rows[3].history.assign(10000, 7);
    rows[3].logits[7] = 9.99F;
    const Choices choices = sample(rows, true);
    for (size_t i = 0; i < rows.size(); ++i) CHECK(choices[i].value().token == plain_sample(rows[i]));
    require_plain_logprobs(rows[0], *choices[0]);
    CHECK(choices[2]->top.size() == 3);
}

}  // namespace reprise::test
