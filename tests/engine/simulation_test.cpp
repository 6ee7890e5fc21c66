#include <algorithm>
#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <set>
#include <stdexcept>

#include "tests/engine/fake_disk.h"

namespace reprise::testing {
namespace {

constexpr int kRequestsPerSeed = 100;
constexpr int kMostUnevenSteps = 18;
const std::string kStepFault = "the step failed";
const std::string kGuideFault = "too complex";

// How often each thing happened over many seeds, to show that the hard paths were taken.
using Coverage = std::map<std::string_view, int64_t>;

enum class TierKind : uint8_t { kNone, kHost, kDisk };

// The slots of each party at one level, and those that have a sequence waiting.
struct Shares {
    std::map<const Party*, int> slots;
    std::set<const Party*> waiting;

    [[nodiscard]] bool are_uneven() const {
        return std::ranges::any_of(waiting, [&](const Party* needy) {
            const int own = slots.contains(needy) ? slots.at(needy) : 0;
            return std::ranges::any_of(slots, [&](const auto& other) { return other.second >= own + 2; });
        });
    }
};

// A server with random limits and restarts, and clients that follow up, edit, retry, leave and lag, with several keys
// and choices. Masks and copies are made late and in any order, and steps, guides, copies, allocations and the disk
// fail. All comes from the seed, so draws are made in an order that the language fixes: never in two arguments of one
// call.
class Simulation {
public:
    Simulation(uint64_t seed, Coverage& coverage)
        : random_(seed),
          coverage_(coverage),
          sizes_(pick({kSmallHybrid, kSmallHybrid, kSmallTransformer, kSmallRecurrent})),
          has_head_(one_in(2)),
          is_gpu_(one_in(2)),
          tier_(pick({TierKind::kNone, TierKind::kHost, TierKind::kHost, TierKind::kDisk, TierKind::kDisk})),
          options_(random_options()),
          max_rows_(pick({8, 48, 256})),
          step_cost_(pick({1.0, 10.0, 300.0})),
          arrival_odds_(pick({1, 4, 30})),
          fault_odds_(pick({40, 400, 4000})),
          guide_odds_(pick({0, 1, 3, 8})),
          work_odds_(pick({1, 2, 20})),
          keys_(pick({1, 2, 5})),
          turn_tokens_(pick({4, 32, kTurnTokens})),
          disk_{random_capacity(), pick({1e4, 1e6, 1e9, 1e9}), [this] { return strikes(2, "disk faults"); }} {
        start_server();
    }

    void run() {
        for (int submitted = 0; submitted < kRequestsPerSeed;) {
            for (int burst = one_in(arrival_odds_) ? pick({1, 1, 1, 4}) : 0; burst > 0; --burst) {
                submitted += submit();
            }
            disturb();
            step();
            if (one_in(tier_ == TierKind::kDisk ? 100 : 3000)) restart();
        }
        faults_ = false;
        for (const auto& client : open_) client->reads = true;
        while (!open_.empty() || !asleep_ || rig_->runtime.skip_to_work()) step();
        step();
        require(rig_->scheduler.cache().allocator().running_bytes() == 0,
                "memory is still held after the last request");
        stop_server();
    }

private:
    int below(size_t bound) { return static_cast<int>(random_() % bound); }
    bool one_in(int odds) { return odds > 0 && below(odds) == 0; }
    template <typename T>
    T pick(std::initializer_list<T> choices) {
        return std::data(choices)[below(choices.size())];
    }
    void count(std::string_view what, int64_t times = 1) {
        if (times > 0) coverage_[what] += times;
    }
    bool strikes(int rarity, std::string_view fault) {
        const bool struck = faults_ && one_in(rarity * fault_odds_);
        count(fault, struck);
        return struck;
    }

    size_t random_capacity() { return pick({2, 10, 100, 100}) * (sizes_.state + 4 * sizes_.page); }

    EngineOptions random_options() {
        EngineOptions options = plain_options();
        options.slots = pick({1, 2, 4, 12});
        options.queue = pick({0, 4, 16});
        options.model_context = pick({100, 500, 1000, 1500});
        const size_t least = 2 * sizes_.state + kMaxLog * sizes_.record + 3 * sizes_.page;
        options.memory = least * pick({1, 1, 2, 4, 20});
        options.memory += below(12) * sizes_.page;
        options.cache_ram = pick({tier_ == TierKind::kNone ? 0 : options.memory / 2, sizes_.state + sizes_.page,
                                  options.memory / 3, options.memory});
        options.cache_host = tier_ == TierKind::kHost ? random_capacity() : 0;
        options.draft = pick(
            {DraftMode::kOff, DraftMode::kNgram, DraftMode::kAuto, has_head_ ? DraftMode::kMtp : DraftMode::kAuto});
        return options;
    }

    void start_server() {
        Rig& rig = rig_.emplace(sizes_, options_, max_rows_, has_head_, is_gpu_,
                                tier_ == TierKind::kDisk ? &disk_ : nullptr, turn_tokens_);
        rig.workers_keep_up = false;
        rig.runtime.choose = [this](size_t due) { return below(due); };
        rig.runtime.times_out = [this] { return one_in(work_odds_ == 1 ? 100 : 3); };
        rig.backend.step_cost = step_cost_;
        rig.backend.poisons = [this](const SequenceStep& entry) {
            return strikes(entry.feed_from < 0 ? 10 : 3, "bad numbers");
        };
        rig.backend.before_launch = [this] {
            if (strikes(10, "failed launches")) throw std::runtime_error(kStepFault);
        };
        rig.backend.before_step = [this](const Step&) {
            let_workers_run();
            if (strikes(15, "failed steps")) throw std::runtime_error(kStepFault);
        };
        rig.backend.before_transfer = [this](bool upload) {
            if (strikes(2, "failed copies")) throw std::runtime_error("the copy failed");
            if (tier_ == TierKind::kHost) count(upload ? "buffers from host" : "buffers to host");
            if (tier_ == TierKind::kDisk) count(upload ? "buffers from disk" : "buffers to disk");
        };
    }

    void stop_server() {
        rig_->scheduler.shut_down();
        for (const auto& client : open_) client->reads = true;
        rig_->step();
        std::erase_if(open_, [&](const auto& client) { return retire(*client); });
        require(open_.empty(), "a client is left hanging");
        count("steps ahead", rig_->backend.steps_ahead);
        count("entries ahead of drafts", rig_->backend.fed_after_drafts);
        count("entries moved back", rig_->backend.moved_back);
        count("set aside", rig_->scheduler.totals().preemptions);
        count("late masks", rig_->runtime.timeouts);
        rig_.reset();
    }

    void restart() {
        stopping_ = true;
        stop_server();
        stopping_ = asleep_ = false;
        waits_.clear();
        generated_ = 0;
        request_of_.clear();
        reloaded_.clear();
        count("restarts");
        start_server();
    }

    Tokens random_prompt() {
        Tokens fresh = random_tokens(random_, 1 + below(pick({3, 40, 300})));
        if (texts_.empty() || one_in(6)) return fresh;
        const Tokens& old = texts_[texts_.size() - 1 - below(std::min<size_t>(texts_.size(), pick({1, 12, 40})))];
        const size_t near_end = old.size() - below(std::min<size_t>(old.size(), 20));
        const size_t kept = pick({old.size(), near_end, 1 + static_cast<size_t>(below(old.size()))});
        return splice(old, kept, one_in(4) ? Tokens{} : fresh);
    }

    GenerationRequest random_request() {
        Tokens prompt = random_prompt();
        const int context = rig_->scheduler.limits().context;
        if (std::ssize(prompt) >= context) prompt.resize(context - 1 - below(pick({2, context / 2})));
        const int max_tokens = one_in(10) ? 1 << 30 : below(pick({2, 9, 61}));
        GenerationRequest request = make_request(prompt, max_tokens, pick({kProse, kCopying, kMixed}));
        request.ignore_eos = one_in(2);
        request.score_prompt = request.sampling.logprobs = one_in(8);
        if (one_in(8)) request.prompt[below(prompt.size())] = kStopToken;
        // A reply that copies its prompt soon comes to this one.
        if (one_in(4)) request.prompt[prompt.size() - 1 - below(std::min<size_t>(prompt.size(), 12))] = kStopToken;
        request.sampling.seed = below(3);
        request.sampling.choice = one_in(6) ? 1 : 0;
        request.cache_salt = request.sampling.choice == 1 ? "another tenant" : "";
        for (int at = below(100); at <= std::ssize(prompt); at += 1 + below(pick({6, 150}))) {
            request.boundaries.push_back(at);
        }
        return request;
    }

    // Returns a guide with the same masks that never fails.
    std::shared_ptr<Guide> add_guide(GenerationRequest& request) {
        const int run = pick({3, 60, 60, 500});
        const size_t fails_at = one_in(30) ? below(40) : SIZE_MAX;
        request.guide = std::make_shared<FakeGuide>(run, [fails_at](size_t length) {
            if (length == fails_at) throw std::runtime_error(kGuideFault);
        });
        return std::make_shared<FakeGuide>(run);
    }

    // The prompts and choices of one request.
    std::vector<GenerationRequest> random_choices() {
        std::vector<GenerationRequest> choices{random_request()};
        choices[0].client = std::to_string(below(pick({1, keys_})));
        for (int more = one_in(5) ? pick({1, 3, 9}) : 0; more > 0; --more) {
            GenerationRequest choice = choices.back();
            choice.sampling.seed = below(100);
            if (one_in(3)) {
                GenerationRequest other = random_request();
                choice.prompt = std::move(other.prompt);
                choice.boundaries = std::move(other.boundaries);
            }
            choices.push_back(std::move(choice));
        }
        return choices;
    }

    // The open requests of `key`, or of all if it is empty. One that is not being read may have ended unseen.
    [[nodiscard]] int open_requests(const std::string& key, bool surely) const {
        std::set<int> requests;
        for (const auto& client : open_) {
            if ((key.empty() || client->request.client == key) && (client->reads || !surely)) {
                requests.insert(request_of_.at(client.get()));
            }
        }
        return static_cast<int>(requests.size());
    }

    // Returns how many choices were accepted.
    int submit() {
        std::vector<GenerationRequest> choices = random_choices();
        std::vector<std::shared_ptr<Guide>> references(choices.size());
        for (size_t i = 0; i < choices.size(); ++i) {
            if (one_in(guide_odds_)) references[i] = add_guide(choices[i]);
        }
        const std::string& key = choices[0].client;
        const int places = options_.slots + options_.queue;
        Clients added;
        try {
            added = rig_->submit_whole(choices);
        } catch (const QueueFull&) {
            const int all = open_requests("", false);
            require(all >= places, "a request was refused with room left");
            require(open_requests(key, false) >= (all < 2 * places ? std::max(1, places / keys_) : 1),
                    "a client was refused with less than its share");
            count("refused");
            return 0;
        }
        if (open_requests("", true) >= places) {
            require(open_requests(key, true) < std::max(1, places / 2), "a request was accepted beyond its share");
            count("accepted into a full queue");
        }
        ++requests_;
        for (size_t i = 0; i < added.size(); ++i) {
            added[i]->reference = references[i];
            added[i]->reads = !one_in(choices[i].max_tokens > 100 ? 2 : 20);
            request_of_[added[i].get()] = requests_;
            open_.push_back(added[i]);
            texts_.push_back(choices[i].prompt);
            count("requests");
            count("further choices", i > 0);
            count("requests with masks", references[i] != nullptr);
            count("requests with the host tier", tier_ == TierKind::kHost);
            count("requests with the disk tier", tier_ == TierKind::kDisk);
        }
        return static_cast<int>(added.size());
    }

    [[nodiscard]] bool is_loading(const Client& client) const {
        return std::ranges::any_of(rig_->scheduler.slots().running(), [&](const auto& sequence) {
            return sequence->slot.load && sequence->tokens == client.request.prompt;
        });
    }

    [[nodiscard]] bool is_behind_drafts(const Client& client) const {
        return std::ranges::any_of(rig_->scheduler.in_flight(), [&](const Scheduler::StepInFlight& flight) {
            return std::ranges::any_of(flight.entries, [&](const StepEntry& entry) {
                return entry.fed_drafts > 0 && entry.sequence().prompt_length == std::ssize(client.request.prompt);
            });
        });
    }

    void disturb() {
        if (open_.empty()) return;
        Client& client = *open_[below(open_.size())];
        if (one_in(is_loading(client) || is_behind_drafts(client) ? 30 : fault_odds_)) client.generation.reset();
        if (one_in(asleep_ ? 5 : 1000)) client.reads = true;
    }

    void let_workers_run() {
        for (int pieces = one_in(work_odds_) ? pick({1, 4, 100}) : 0; pieces > 0 && rig_->runtime.run_piece();)
            --pieces;
    }

    // As the engine's thread does, the scheduler sleeps when it is idle, until something wakes it.
    void step() {
        require(++steps_ < 1'000'000, "the requests do not drain");
        let_workers_run();
        // A client that has just begun to read again may not have told the scheduler yet.
        for (const auto& client : open_) {
            if (client->generation && client->reads) client->read();
        }
        const bool has_work = std::ranges::any_of(
            open_, [](const auto& client) { return client->generation && client->reads && !client->finish; });

        Notifier& notifier = rig_->inbox->notifier();
        const TierTraffic* traffic = rig_->scheduler.traffic();
        const bool disk_stalls = asleep_ && traffic != nullptr && traffic->next_deadline() != kNever && one_in(50);
        const bool nobody_comes = asleep_ && open_.empty() && notifier.alarm() != kNever && steps_ % 20 == 0;
        count("long sleeps", nobody_comes);
        if ((disk_stalls || nobody_comes) && notifier.alarm() != kNever) {
            rig_->backend.now = std::max(rig_->backend.now, notifier.alarm());
        }
        if (asleep_ && !notifier.wait({}) && rig_->backend.now < notifier.alarm()) {
            require(rig_->runtime.skip_to_work() || !has_work, "a client waits, and nothing will wake the scheduler");
            rig_->runtime.run_piece();
            rig_->read_replies();
        } else {
            count_cancelled_behind_drafts();
            const std::map<uint64_t, int> guessed = lengths_under_guessed_masks();
            if (strikes(5, "refused allocations")) {
                rig_->heap.first_refused = rig_->heap.allocations + below(40);
                rig_->heap.last_refused = rig_->heap.first_refused + pick({0, 0, 30});
            }
            const auto allocations = rig_->heap.allocations;
            asleep_ = !rig_->step();
            const bool was_refused =
                allocations <= rig_->heap.last_refused && rig_->heap.allocations > rig_->heap.first_refused;
            const bool has_workers = guide_odds_ > 0 || tier_ != TierKind::kNone;
            require(!asleep_ || !has_work || has_workers, "the scheduler is idle while a client waits");
            observe(guessed);
            check_shares(was_refused);
        }
        std::erase_if(open_, [&](const auto& client) { return retire(*client); });
    }

    void count_cancelled_behind_drafts() {
        for (const Scheduler::StepInFlight& flight : rig_->scheduler.in_flight()) {
            for (const StepEntry& entry : flight.entries) {
                const Sequence& sequence = entry.sequence();
                count("cancelled behind drafts",
                      entry.fed_drafts > 0 && !sequence.ending && sequence.channel->cancelled());
            }
        }
    }

    [[nodiscard]] std::map<uint64_t, int> lengths_under_guessed_masks() const {
        std::map<uint64_t, int> lengths;
        for (const Scheduler::StepInFlight& flight : rig_->scheduler.in_flight()) {
            for (const StepEntry& entry : flight.entries) {
                if (entry.mask_is_guess) lengths[entry.sequence().number] = entry.sequence().length();
            }
        }
        return lengths;
    }

    void observe(const std::map<uint64_t, int>& guessed) {
        const Scheduler& scheduler = rig_->scheduler;
        const Sequences& running = scheduler.slots().running();
        count("steps", !asleep_);
        for (const auto& [number, length] : guessed) {
            const Sequence* sequence = find_sequence(running, number);
            if (sequence != nullptr) count(sequence->length() > length ? "masks guessed right" : "masks guessed wrong");
        }
        observe_drafts_ahead();
        count("steps with a parked request", !scheduler.slots().parked().empty());
        for (const auto& sequence : running) {
            if (sequence->failed_loads > 0) count("failed loads", reloaded_.insert(sequence->number).second);
        }
        count("steps with a paused request",
              std::ranges::any_of(running, [](const auto& sequence) { return sequence->channel->backlogged(); }));
        if (const TierTraffic* traffic = scheduler.traffic()) {
            const auto is_abandoned = [](const auto& job) { return job->abandoned.load(); };
            count("steps with an abandoned write", std::ranges::any_of(traffic->writes(), is_abandoned));
            count("steps with an abandoned load", std::ranges::any_of(traffic->loads(), is_abandoned));
            const auto is_overdue = [](const auto& job) { return job->overdue; };
            count("steps with an overdue write", std::ranges::any_of(traffic->writes(), is_overdue));
            count("steps with an overdue load", std::ranges::any_of(traffic->loads(), is_overdue));
            count("waits for a required write", asleep_ && traffic->has_required_writes() && running.empty() &&
                                                    scheduler.slots().queue().next() != nullptr);
        }
    }

    // What has become of the sequences of a step that is running behind drafts.
    void observe_drafts_ahead() {
        for (const Scheduler::StepInFlight& flight : rig_->scheduler.in_flight()) {
            for (const StepEntry& entry : flight.entries) {
                if (entry.fed_drafts == 0) continue;
                const Sequence& sequence = entry.sequence();
                const bool ended = sequence.ending.has_value();
                count("entries behind drafts in little memory",
                      rig_->scheduler.cache().allocator().running_bytes() + sizes_.state > options_.memory);
                count("stops behind drafts", ended && sequence.ending->finish == "stop");
                count("failures behind drafts", ended && !sequence.ending->keep_work);
                count("masks changed behind drafts", !ended && entry.guess_is_wrong);
                count("length limits behind drafts", !ended && entry.end() + 1 == sequence.max_length);
                count("contexts filled behind drafts", !ended && entry.end() + 1 == rig_->scheduler.limits().context);
            }
        }
    }

    // No party has two slots more than one that waits, for longer than a run of steps in flight.
    // A step that was refused memory may have ended before it shared out the slots.
    void check_shares(bool was_refused) {
        const Scheduler& scheduler = rig_->scheduler;
        Shares clients;
        std::map<const OpenClient*, Shares> requests;
        for (const OpenRequest& request : scheduler.slots().queue().requests()) {
            for (const auto& sequence : request.choices) {
                if (!sequence || sequence->standing == Standing::kLagging) continue;
                if (sequence->standing == Standing::kWaiting) {
                    require(std::ssize(sequence->tokens) == sequence->generated(), "a waiting choice holds its prompt");
                    clients.waiting.insert(&request.client());
                    requests[&request.client()].waiting.insert(&request);
                } else {
                    ++clients.slots[&request.client()];
                    ++requests[&request.client()].slots[&request];
                }
            }
        }
        const bool uneven = clients.are_uneven() ||
                            std::ranges::any_of(requests, [](const auto& own) { return own.second.are_uneven(); });
        const bool waits_for_tier = scheduler.traffic() != nullptr && scheduler.traffic()->has_required_writes();
        const bool waits_for_memory = scheduler.slots().queue().reserved() != nullptr;
        count("steps with a wait for memory", waits_for_memory);
        uneven_steps_ = uneven && !waits_for_tier && !waits_for_memory ? uneven_steps_ + (was_refused ? 0 : 1) : 0;
        require(uneven_steps_ <= kMostUnevenSteps, "slots are not shared fairly");
        count("steps shared between clients", clients.slots.size() > 1 && !clients.waiting.empty());
        check_waits(clients);
    }

    // A client with no slot waits for a turn or two of each other client.
    void check_waits(const Shares& clients) {
        // While one waits for memory, the others keep their slots, and so have their turns side by side.
        const Slots& slots = rig_->scheduler.slots();
        const int64_t fresh =
            rig_->scheduler.totals().generated - std::exchange(generated_, rig_->scheduler.totals().generated);
        const int64_t abreast =
            slots.queue().reserved() != nullptr ? std::max<int64_t>(1, std::ssize(slots.running())) : 1;
        const int64_t generated = waited_ += (fresh + abreast - 1) / abreast;
        // The longest turn is one that ends in lost work, and it may overrun by its steps in flight.
        const int turn = turn_tokens_ + options_.model_context / 4 + kMostUnevenSteps;
        std::map<std::string, int64_t> since;
        for (const Party* party : clients.waiting) {
            if (clients.slots.contains(party)) continue;
            const std::string& key = static_cast<const OpenClient*>(party)->name;
            since[key] = waits_.contains(key) ? waits_[key] : generated;
            require(generated - since[key] <= int64_t{2} * keys_ * turn, "a client starves");
        }
        waits_ = std::move(since);
    }

    bool retire(const Client& client) {
        if (client.generation && !client.finish) return false;
        texts_.push_back(client.text());
        count("cancelled", !client.generation);
        count("cached tokens", client.cached);
        count(client.reference ? "drafted tokens under masks" : "drafted tokens", client.drafted);
        if (client.finish != FinishReason::kError) return true;
        if (client.out_of_memory || client.error.ends_with(std::bad_alloc().what())) {
            count("out of memory");
        } else if (client.error.ends_with(kGuideFault)) {
            count("failed guides");
        } else if (stopping_ && client.error.ends_with("shutting down.")) {
            count("ended by a restart");
        } else {
            require(client.error == kStepFault || client.error.find("not finite") != std::string::npos,
                    "a request failed with no fault");
            count("failed");
        }
        return true;
    }

    std::mt19937_64 random_;
    Coverage& coverage_;
    BufferSizes sizes_;
    bool has_head_;
    bool is_gpu_;
    TierKind tier_;
    EngineOptions options_;
    int max_rows_;
    double step_cost_;
    int arrival_odds_;
    int fault_odds_;
    int guide_odds_;  // 0 for never
    int work_odds_;   // that the workers get a turn
    int keys_;
    int turn_tokens_;
    FakeDisk disk_;
    bool faults_ = true;
    bool asleep_ = false;
    bool stopping_ = false;
    int steps_ = 0;
    std::vector<std::shared_ptr<Client>> open_;
    std::vector<Tokens> texts_;
    std::map<const Client*, int> request_of_;  // numbered as they are accepted
    int requests_ = 0;
    int uneven_steps_ = 0;                  // in a row
    std::map<std::string, int64_t> waits_;  // by key with no slot: `waited_` when it began to wait
    int64_t generated_ = 0;
    int64_t waited_ = 0;  // in tokens
    std::set<uint64_t> reloaded_;
    std::optional<Rig> rig_;  // last, since its workers call back as it is destroyed
};

Coverage simulate(uint64_t first_seed, int seeds) {
    Coverage coverage;
    for (uint64_t seed = first_seed; seed < first_seed + seeds; ++seed) {
        INFO("repeat with: test_engine [one-seed] --rng-seed " << seed);  // shown if an invariant aborts, too
        try {
            Simulation(seed, coverage).run();
        } catch (const std::exception& error) {
            FAIL(error.what());
        }
    }
    return coverage;
}

// The least that 250 seeds must show. More seeds must show more in proportion.
constexpr int kShortRunSeeds = 250;
const Coverage kLeastCoverage = {
    {"requests", kShortRunSeeds * kRequestsPerSeed},
    {"requests with masks", 5'000},
    {"requests with the host tier", 5'000},
    {"requests with the disk tier", 5'000},
    {"refused", 100},
    {"cancelled", 100},
    {"failed", 100},
    {"set aside", 1'000},
    {"further choices", 5'000},
    {"accepted into a full queue", 100},
    {"steps shared between clients", 10'000},
    {"steps with a parked request", 10'000},
    {"out of memory", 100},
    {"steps with a paused request", 100},
    {"cached tokens", 100'000},
    {"drafted tokens", 10'000},
    {"steps ahead", 10'000},
    {"entries ahead of drafts", 5'000},
    {"entries moved back", 2'000},
    {"entries behind drafts in little memory", 100},
    {"stops behind drafts", 10},
    {"failures behind drafts", 10},
    {"cancelled behind drafts", 5},
    {"masks changed behind drafts", 10},
    {"length limits behind drafts", 100},
    {"contexts filled behind drafts", 10},
    {"bad numbers", 100},
    {"failed launches", 20},
    {"failed steps", 20},
    {"drafted tokens under masks", 5'000},
    {"late masks", 5'000},
    {"masks guessed right", 1'000},
    {"masks guessed wrong", 100},
    {"failed guides", 20},
    {"buffers to host", 2'000},
    {"buffers from host", 1'000},
    {"buffers to disk", 2'000},
    {"buffers from disk", 1'000},
    {"disk faults", 100},
    {"failed copies", 20},
    {"failed loads", 20},
    {"steps with an abandoned write", 100},
    {"steps with an abandoned load", 10},
    {"steps with an overdue write", 100},
    {"steps with an overdue load", 10},
    {"waits for a required write", 100},
    {"steps with a wait for memory", 1'000},
    {"long sleeps", 100},
    {"restarts", 100},
    {"ended by a restart", 100},
};

void check_coverage(Coverage& coverage, int seeds) {
    for (const auto& [what, least] : kLeastCoverage) {
        INFO(what);
        CHECK(coverage[what] >= least * (seeds / kShortRunSeeds));
    }
}

TEST_CASE("The simulation finds no wrong state, leak or starvation") {
    Coverage coverage = simulate(1, kShortRunSeeds);
    check_coverage(coverage, kShortRunSeeds);
}

TEST_CASE("A seed of the simulation always takes the same course") {
    const Coverage first = simulate(1000, 10);
    CHECK(simulate(1000, 10) == first);
}

TEST_CASE("A million simulated requests", "[.million]") {
    constexpr int kSeeds = 1'000'000 / kRequestsPerSeed;
    Coverage coverage = simulate(Catch::getSeed(), kSeeds);
    std::ostringstream table;
    for (const auto& [what, times] : coverage) table << what << ": " << times << '\n';
    WARN(table.str());
    check_coverage(coverage, kSeeds);
}

TEST_CASE("One seed of the simulation", "[.one-seed]") {
    CHECK(simulate(Catch::getSeed(), 1)["requests"] >= kRequestsPerSeed);
}

}  // namespace
}  // namespace reprise::testing
