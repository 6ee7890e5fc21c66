#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/engine/rig.h"

namespace reprise::testing {
namespace {

EngineOptions with_drafts(DraftMode mode) {
    EngineOptions options = plain_options();
    options.draft = mode;
    options.slots = 32;
    return options;
}

struct Load {
    int streams = 1;
    Style style = kProse;
    bool has_head = false;
    double row_cost = 1;
};

// In the fake backend's time, for three rounds of requests.
double speedup_of_auto(const Load& load) {
    const auto milliseconds = [&](DraftMode mode) {
        std::mt19937_64 random(1);
        Rig rig(kQwen800M, with_drafts(mode), 512, load.has_head);
        rig.backend.row_cost = load.row_cost;
        for (int round = 0; round < 3; ++round) {
            for (int i = 0; i < load.streams; ++i) rig.submit(make_request(random_tokens(random, 30), 200, load.style));
            rig.drain();
        }
        return rig.milliseconds();
    };
    return milliseconds(DraftMode::kOff) / milliseconds(DraftMode::kAuto);
}

TEST_CASE("The n-gram index follows the longest match, and the latest of equals") {
    const auto guess = [](const Tokens& text) {
        NgramIndex index;
        for (size_t size = 1; size <= text.size(); ++size) index.extend(std::span(text).first(size));
        return std::pair(index.match_length(), index.match_length() > 0 ? text[index.continuation()] : -1);
    };
    CHECK(guess({1, 2, 3, 4, 2}) == std::pair(0, -1));
    CHECK(guess({1, 2, 7, 1, 2, 8, 1, 2}) == std::pair(2, 8));
    CHECK(guess({5, 6, 1, 2, 7, 0, 1, 2, 8, 5, 6, 1, 2}) == std::pair(4, 7));
    CHECK(guess({3, 3, 3, 3}) == std::pair(3, 3));

    std::mt19937_64 random(1);
    const Tokens file = random_tokens(random, 5000);
    CHECK(guess(file + splice(file, 4000, {})) == std::pair(NgramIndex::kMaxMatch, file[4000]));
}

// The rig holds each reply against the model's definition.
TEST_CASE("Drafts never change an answer, whether all, some or none are accepted") {
    std::mt19937_64 random(1);
    EngineOptions options = with_drafts(GENERATE(DraftMode::kNgram, DraftMode::kMtp));
    options.cache_ram = GENERATE(size_t{0}, kGiB);
    Rig rig(kQwen800M, options, 512, true);
    const Tokens prefix = random_tokens(random, 300);
    std::array<int, 3> drafted{};
    for (int question = 0; question < 100; ++question) {
        const auto style = static_cast<Style>(question % 50 % 3);
        drafted[style] += rig.run(make_request(prefix + Tokens(3, 1 + question % 50), 1 + question, style))->drafted;
    }
    CHECK(drafted[kProse] < 10);
    CHECK(drafted[kMixed] > 300);
    CHECK(drafted[kCopying] > drafted[kMixed]);
}

TEST_CASE("A stop token among the drafts ends the reply, and only what came before is cached") {
    std::mt19937_64 random(1);
    Rig rig(kQwen800M, with_drafts(GENERATE(DraftMode::kNgram, DraftMode::kMtp)), 512, true);
    Tokens period = random_tokens(random, kPeriod);
    period[6] = kStopToken;
    GenerationRequest request = make_request(period + period + period, 100, kCopying);
    request.ignore_eos = false;
    const auto client = rig.run(request);
    CHECK(client->finish == FinishReason::kStop);
    CHECK(client->choices.size() == 7);
    CHECK(client->drafted >= 4);
    CHECK(rig.run(make_request(request.prompt + period, 1))->cached == 3 * kPeriod + 6);
}

TEST_CASE("On a GPU most rounds of head drafts are launched before the last has finished") {
    std::mt19937_64 random(1);
    const BufferSizes sizes = GENERATE(kSmallHybrid, kSmallTransformer, kSmallRecurrent);
    Rig rig(sizes, with_drafts(GENERATE(DraftMode::kMtp, DraftMode::kAuto)), 512, true, true);
    rig.backend.row_cost = 0.1;
    rig.backend.head_cost = 0.5;
    int deepest = 0;
    rig.backend.before_step = [&](const Step& step) { deepest = std::max(deepest, step.sequences[0].head_drafts); };
    const auto client = rig.run(make_request(random_tokens(random, 30), 3000, kMixed));
    CHECK(rig.backend.fed_after_drafts > rig.backend.steps * 2 / 3);
    CHECK(rig.backend.moved_back > 100);
    CHECK((deepest == 3 || deepest == 8));

    // Running ahead has skipped no checkpoint of the grid.
    for (int edit = 2900; edit > 1000; edit -= 97) {
        CHECK(rig.run(make_request(splice(client->text(), edit, {1, 2}), 1))->cached >= edit - kGpuGridTokens);
    }
}

TEST_CASE("A round that was launched behind a stop token leaves the cache sound") {
    std::mt19937_64 random(1);
    Rig rig(kSmallHybrid, with_drafts(DraftMode::kMtp), 512, true, true);
    for (int stop = 6; stop < kPeriod; ++stop) {
        Tokens period = random_tokens(random, kPeriod);
        period[stop] = kStopToken;
        GenerationRequest request = make_request(period + period, 100, kCopying);
        request.ignore_eos = false;
        const int64_t before = rig.backend.fed_after_drafts;
        CHECK(std::ssize(rig.run(request)->choices) == stop + 1);
        CHECK(rig.backend.fed_after_drafts > before);
        CHECK(rig.run(make_request(request.prompt + period + period, 5))->cached >= 2 * kPeriod + stop);
    }
}

TEST_CASE("At depth 8 a sequence holds little more than one state") {
    const auto [sizes, most_states] = GENERATE(std::pair(kQwen800M, 1.4), std::pair(kQwen27B, 1.25));
    std::mt19937_64 random(1);
    EngineOptions options = with_drafts(DraftMode::kNgram);
    options.cache_ram = 0;
    Rig rig(sizes, options, 1 + 8);
    int deepest = 0;
    rig.backend.before_step = [&](const Step& step) { deepest = std::max(deepest, step.sequences[0].outputs - 1); };
    for (const Style style : {kCopying, kMixed}) rig.run(make_request(random_tokens(random, 100), 400, style));
    CHECK(deepest == 8);
    // Freed buffers stay resident, so this is the peak.
    const size_t bytes = rig.backend.resident_bytes() - rig.backend.resident_buffers(Pool::kPage) * sizes.page;
    CHECK(static_cast<double>(bytes) / static_cast<double>(sizes.state) < most_states);
}

TEST_CASE("Automatic drafts pay where text repeats or the head is good") {
    CHECK(speedup_of_auto({.style = kCopying}) > 3);
    CHECK(speedup_of_auto({.style = kMixed, .has_head = true}) > 1.8);
    CHECK(speedup_of_auto({.streams = 8, .style = kCopying}) > 1.3);
}

TEST_CASE("Automatic drafts give way when they lose") {
    const int streams = GENERATE(1, 2, 8, 32);
    const bool has_head = GENERATE(false, true);
    CAPTURE(streams, has_head);
    CHECK(speedup_of_auto({.streams = streams, .style = kProse, .has_head = has_head}) > 0.97);
    // On this device a further row costs as much as a step, so even good guesses gain nothing.
    CHECK(speedup_of_auto({.streams = streams, .style = kMixed, .has_head = has_head, .row_cost = 200}) > 0.97);
}

}  // namespace
}  // namespace reprise::testing
