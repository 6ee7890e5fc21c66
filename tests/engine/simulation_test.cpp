#include <algorithm>
#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <set>
#include <stdexcept>

#include "tests/engine/rig.h"

namespace reprise::testing {
namespace {

constexpr int kRequestsPerSeed = 100;

// What happened over many seeds, to show that the hard paths were taken.
struct Totals {
    int64_t requests = 0;
    int64_t steps = 0;
    int64_t steps_ahead = 0;
    int64_t refused = 0;
    int64_t cancelled = 0;
    int64_t failed = 0;
    int64_t preempted = 0;
    int64_t paused_steps = 0;
    int64_t cached_tokens = 0;
    int64_t drafted_tokens = 0;
};

// A server with random limits, and clients that follow up, edit, retry, leave and lag. All comes from the seed.
class Simulation {
public:
    Simulation(uint64_t seed, Totals& totals)
        : random_(seed),
          totals_(totals),
          sizes_(pick({kSmallHybrid, kSmallHybrid, kSmallTransformer, kSmallRecurrent})),
          has_head_(one_in(2)),
          options_(random_options()),
          rig_(sizes_, options_, pick({8, 48, 256}), has_head_, seed % 3 == 0),
          arrival_odds_(pick({1, 4, 30})),
          fault_odds_(pick({40, 400, 4000})) {
        rig_.backend.step_cost = pick({1.0, 10.0, 300.0});
        rig_.backend.poisons = [this](const SequenceStep&) { return faults_ && one_in(10 * fault_odds_); };
        rig_.backend.before_step = [this](const Step&) {
            if (faults_ && one_in(40 * fault_odds_)) throw std::runtime_error("the device was lost");
        };
    }

    void run() {
        for (int submitted = 0; submitted < kRequestsPerSeed;) {
            for (int burst = one_in(arrival_odds_) ? pick({1, 1, 1, 4}) : 0; burst > 0; --burst) {
                submitted += submit() ? 1 : 0;
            }
            disturb();
            step();
        }
        faults_ = false;
        for (const auto& client : open_) client->reads = true;
        while (!open_.empty()) step();
        step();
        require(rig_.scheduler.cache().pools().running_bytes() == 0, "memory is still held after the last request");
        totals_.steps_ahead += rig_.backend.steps_ahead;
    }

private:
    int below(size_t bound) { return static_cast<int>(random_() % bound); }
    bool one_in(int odds) { return below(odds) == 0; }
    template <typename T>
    T pick(std::initializer_list<T> choices) {
        return std::data(choices)[below(choices.size())];
    }

    EngineOptions random_options() {
        EngineOptions options = plain_options();
        options.slots = pick({1, 2, 4, 12});
        options.queue = pick({0, 4, 16});
        options.model_context = pick({100, 500, 1000});
        const size_t least = 2 * sizes_.state + kMaxLog * sizes_.record + 3 * sizes_.page;
        options.memory = least * pick({1, 1, 2, 4, 20}) + below(12) * sizes_.page;
        options.cache_ram = pick({size_t{0}, sizes_.state + sizes_.page, options.memory / 3, options.memory});
        options.draft = pick(
            {DraftMode::kOff, DraftMode::kNgram, DraftMode::kAuto, has_head_ ? DraftMode::kMtp : DraftMode::kAuto});
        return options;
    }

    Tokens random_prompt() {
        Tokens fresh = random_tokens(random_, 1 + below(pick({3, 40, 300})));
        if (texts_.empty() || one_in(6)) return fresh;
        const Tokens& old = texts_[texts_.size() - 1 - below(std::min<size_t>(texts_.size(), pick({1, 12})))];
        const size_t near_end = old.size() - below(std::min<size_t>(old.size(), 20));
        const size_t kept = pick({old.size(), near_end, 1 + static_cast<size_t>(below(old.size()))});
        return splice(old, kept, one_in(4) ? Tokens{} : fresh);
    }

    bool submit() {
        Tokens prompt = random_prompt();
        const int context = rig_.scheduler.limits().context;
        if (std::ssize(prompt) >= context) prompt.resize(context - 1 - below(pick({2, context / 2})));
        const int max_tokens = one_in(25) ? 1 << 30 : below(pick({2, 9, 61}));
        GenerationRequest request = make_request(prompt, max_tokens, pick({kProse, kCopying, kMixed}));
        request.ignore_eos = one_in(2);
        request.score_prompt = request.sampling.logprobs = one_in(8);
        if (one_in(8)) request.prompt[below(prompt.size())] = kStopToken;
        request.sampling.seed = below(3);
        request.sampling.choice = one_in(6) ? 1 : 0;
        request.cache_salt = request.sampling.choice == 1 ? "another tenant" : "";
        for (int at = below(100); at <= std::ssize(prompt); at += 1 + below(pick({6, 150}))) {
            request.boundaries.push_back(at);
        }

        const auto unfinished = std::ranges::count_if(open_, [](const auto& client) { return client->reads; });
        try {
            open_.push_back(rig_.submit(request));
        } catch (const QueueFull&) {
            require(std::ssize(open_) >= options_.slots + options_.queue, "a request was refused with room left");
            ++totals_.refused;
            return false;
        }
        require(unfinished < options_.slots + options_.queue, "a request was accepted beyond the queue");
        open_.back()->reads = !one_in(max_tokens > 100 ? 2 : 20);
        texts_.push_back(request.prompt);
        ++totals_.requests;
        return true;
    }

    void disturb() {
        if (open_.empty()) return;
        Client& client = *open_[below(open_.size())];
        if (one_in(fault_odds_)) client.generation.reset();
        if (one_in(idle_ ? 5 : 300)) client.reads = true;
    }

    void step() {
        // A client that has just begun to read again may not have told the scheduler yet.
        for (const auto& client : open_) {
            if (client->generation && client->reads) client->read();
        }
        const bool has_work = std::ranges::any_of(
            open_, [](const auto& client) { return client->generation && client->reads && !client->finish; });
        idle_ = !rig_.step();
        require(!idle_ || !has_work, "the scheduler is idle while a client waits");
        require(++steps_ < 1'000'000, "the requests do not drain");
        ++totals_.steps;

        for (const auto& sequence : rig_.scheduler.slots().waiting()) {
            if (sequence->report.preemptions > 0) totals_.preempted += preempted_.insert(sequence->number).second;
        }
        totals_.paused_steps += std::ranges::any_of(rig_.scheduler.slots().running(),
                                                    [](const auto& other) { return other->channel->backlogged(); });
        std::erase_if(open_, [&](const auto& client) { return retire(*client); });
    }

    bool retire(const Client& client) {
        if (client.generation && !client.finish) return false;
        texts_.push_back(client.text());
        totals_.cancelled += !client.generation;
        totals_.cached_tokens += client.cached;
        totals_.drafted_tokens += client.drafted;
        if (client.finish == FinishReason::kError) {
            require(client.error == "the device was lost" || client.error.find("not finite") != std::string::npos,
                    "a request failed with no fault");
            ++totals_.failed;
        }
        return true;
    }

    std::mt19937_64 random_;
    Totals& totals_;
    BufferSizes sizes_;
    bool has_head_;
    EngineOptions options_;
    Rig rig_;
    int arrival_odds_;
    int fault_odds_;
    bool faults_ = true;
    bool idle_ = false;
    int steps_ = 0;
    std::vector<std::shared_ptr<Client>> open_;
    std::vector<Tokens> texts_;
    std::set<uint64_t> preempted_;
};

Totals simulate(uint64_t first_seed, int seeds) {
    Totals totals;
    for (uint64_t seed = first_seed; seed < first_seed + seeds; ++seed) {
        try {
            Simulation(seed, totals).run();
        } catch (const std::exception& error) {
            FAIL("seed " << seed << ": " << error.what() << "; repeat with: test_engine [one-seed] --rng-seed "
                         << seed);
        }
    }
    return totals;
}

TEST_CASE("The simulation finds no wrong state, leak or starvation") {
    const Totals totals = simulate(1, 150);
    CHECK(totals.steps_ahead > 10'000);
    CHECK(totals.refused > 100);
    CHECK(totals.cancelled > 100);
    CHECK(totals.failed > 100);
    CHECK(totals.preempted > 100);
    CHECK(totals.paused_steps > 100);
    CHECK(totals.cached_tokens > 100'000);
    CHECK(totals.drafted_tokens > 10'000);
}

TEST_CASE("A million simulated requests", "[.million]") {
    const Totals totals = simulate(Catch::getSeed(), 1'000'000 / kRequestsPerSeed);
    WARN(totals.requests << " requests in " << totals.steps << " steps: " << totals.cancelled << " cancelled, "
                         << totals.failed << " made to fail, " << totals.preempted << " pre-empted, "
                         << totals.cached_tokens << " tokens cached, " << totals.drafted_tokens << " drafted");
    CHECK(totals.requests >= 1'000'000);
}

TEST_CASE("One seed of the simulation", "[.one-seed]") {
    CHECK(simulate(Catch::getSeed(), 1).requests >= kRequestsPerSeed);
}

}  // namespace
}  // namespace reprise::testing
