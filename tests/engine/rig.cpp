#include "tests/engine/rig.h"

#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <utility>

#include "engine/tier_choice.h"

namespace reprise::testing {
namespace {

// Adds up the sizes of distinct buffers.
class Tally {
public:
    explicit Tally(const BufferSizes& sizes) : sizes_(sizes) {}

    void add(const Buffer& buffer) {
        if (!buffer) return;
        std::vector<char>& seen = seen_[static_cast<size_t>(buffer.pool())];
        if (std::ssize(seen) <= buffer.id()) seen.resize(2 * buffer.id() + 64);
        if (std::exchange(seen[buffer.id()], 1) == 0) bytes_ += sizes_.of(buffer.pool());
    }
    void add(const Buffer& first, std::span<const Buffer> rest) {
        add(first);
        for (const Buffer& buffer : rest) add(buffer);
    }
    void add(const Progress& progress) {
        add(progress.checkpoint.state, progress.checkpoint.log);
        add({}, progress.pages);
    }
    void add(const TierJob& job) {
        for (const TierJob::Transfer& transfer : job.transfers) add(transfer.buffer);
    }
    [[nodiscard]] size_t bytes() const { return bytes_; }

private:
    BufferSizes sizes_;
    std::array<std::vector<char>, 3> seen_;
    size_t bytes_ = 0;
};

void audit_tree(const PrefixTree& tree, bool recurrent, Tally& tally) {
    for (const PrefixNode* node : tree.candidates()) {
        require(tree.candidates()[node->candidate_index] == node, "a node is not where it is listed");
    }
    for (const PrefixNode* guess : tree.guesses()) {
        require(recurrent && (guess->end() < kGridTokens || (guess->state && guess->kind == CheckpointKind::kGrid)),
                "a boundary or an end is taken for a guess");
    }
    // Each node is reached once, from the leaf at the end of its first children.
    for (const PrefixNode* leaf : tree.candidates()) {
        require(leaf->children.empty() || leaf->state, "a node that cannot be evicted is listed");
        if (!leaf->children.empty()) continue;
        require(!recurrent || leaf->state || !leaf->log.empty(), "a leaf cannot be resumed");
        for (const PrefixNode* node = leaf; node->parent != nullptr; node = node->parent) {
            const PrefixNode& parent = *node->parent;
            require(node->start == parent.end(), "a node does not follow its parent");
            require(node->log.empty() || parent.state || !parent.log.empty() || parent.end() == 0,
                    "a log has no state");
            require(!node->state || node->candidate_index >= 0, "a state cannot be evicted");
            tally.add(node->page);
            tally.add(node->state, node->log);
            if (parent.children.begin()->second.get() != node) break;
        }
    }
}

void tally_writes(const Scheduler& scheduler, bool required, Tally& tally) {
    if (scheduler.traffic() == nullptr) return;
    for (const auto& write : scheduler.traffic()->writes()) {
        if (write->required == required) tally.add(*write);
    }
}

void tally_running(const Scheduler& scheduler, Tally& tally) {
    for (const auto& sequence : scheduler.slots().running()) {
        tally.add(sequence->slot.progress);
        if (sequence->slot.load) tally.add(sequence->slot.load->progress);
    }
    for (const Sequence* sequence : scheduler.slots().parked()) tally.add(sequence->slot.progress);
    for (const Scheduler::StepInFlight& flight : scheduler.in_flight()) {
        for (const StepEntry& entry : flight.entries) {
            tally.add(entry.next_state ? entry.next_state->state : Buffer(), entry.records);
            tally.add(entry.page_copy, entry.replaced);
            tally.add(Buffer(), entry.draft_records);
            tally.add(Buffer(), entry.fed_records);
        }
    }
    tally_writes(scheduler, true, tally);
    if (scheduler.traffic() == nullptr) return;
    for (const auto& load : scheduler.traffic()->loads()) {
        tally.add(*load);
        tally.add(load->progress);
    }
}

void tally_cached(const Scheduler& scheduler, Tally& tally) {
    for (const auto& sequence : scheduler.slots().running()) {
        if (const auto& tail = sequence->slot.tail) {
            require(std::ssize(tail->checkpoint().log) <= kMaxLog, "a tail is too long");
            tally.add(tail->checkpoint().state, tail->checkpoint().log);
            tally.add(tail->next_state());
        }
    }
    tally_writes(scheduler, false, tally);
    audit_tree(scheduler.cache().tree(), scheduler.cache().sizes().state > 0, tally);
}

}  // namespace

LogCapture::LogCapture(bool warnings_only) {
    spdlog::default_logger()->sinks().assign(1, std::make_shared<spdlog::sinks::ostream_sink_mt>(text_));
    spdlog::set_level(warnings_only ? spdlog::level::warn : spdlog::level::info);
}

LogCapture::~LogCapture() {
    spdlog::default_logger()->sinks().clear();
}

void require(bool holds, const char* what) {
    if (!holds) throw std::logic_error(what);
}

Tokens random_tokens(std::mt19937_64& random, int count) {
    Tokens tokens(count);
    for (Token& token : tokens) token = 1 + static_cast<Token>(random() % (kVocabulary - 1));
    return tokens;
}

Tokens splice(const Tokens& tokens, size_t count, const Tokens& more) {
    Tokens result = tokens;
    result.resize(count);
    result.insert(result.end(), more.begin(), more.end());
    return result;
}

EngineOptions plain_options() {
    spdlog::set_level(spdlog::level::off);
    return {.model_context = 1 << 17,
            .memory = 32 * kGiB,
            .cache_ram = 4 * kGiB,
            .draft = DraftMode::kOff,
            .stop_tokens = {kStopToken}};
}

GenerationRequest make_request(Tokens prompt, int max_tokens, Style style) {
    return {{.sampling = {.top_k = style}, .max_tokens = max_tokens, .ignore_eos = true}, std::move(prompt)};
}

void Client::read(std::chrono::milliseconds timeout) {
    GenerationUpdate update = generation->wait(timeout);
    for (GeneratedToken& token : update.tokens) {
        choices.push_back(std::move(token.choice));
        drafted += token.drafted ? 1 : 0;
    }
    std::ranges::move(update.prompt_scores, std::back_inserter(prompt_scores));
    cached = update.cached_tokens;
    finish = update.finish;
    error = update.error;
    out_of_memory = update.out_of_memory;
}

Client& Client::await() {
    while (!finish) read(std::chrono::seconds(10));
    return *this;
}

bool Client::is_right(int context) const {
    const int count = static_cast<int>(choices.size());
    const int limit = std::min(request.max_tokens, context - static_cast<int>(request.prompt.size()));
    if (choices != FakeBackend::continuation(request.prompt, request.sampling, count, reference.get())) return false;
    const bool scored = request.score_prompt && (count > 0 || finish == FinishReason::kLength);
    if (prompt_scores != (scored ? FakeBackend::scores(request.prompt, request.sampling) : std::vector<TokenChoice>()))
        return false;
    if (count > limit || cached >= std::ssize(request.prompt)) return false;
    const auto stop = request.ignore_eos ? choices.end() : std::ranges::find(choices, kStopToken, &TokenChoice::token);
    if (stop != choices.end()) return stop + 1 == choices.end() && finish == FinishReason::kStop;
    return finish == FinishReason::kLength ? count == limit
                                           : count < std::max(limit, 1) && finish != FinishReason::kStop;
}

Tokens Client::text() const {
    Tokens tokens = request.prompt;
    for (const TokenChoice& choice : choices) tokens.push_back(choice.token);
    return tokens;
}

Rig::Rig(BufferSizes sizes, const EngineOptions& options, int max_rows, bool has_draft_head, bool is_gpu, Tier* tier,
         int turn_tokens)
    : backend(sizes, max_rows, has_draft_head, is_gpu),
      runtime(backend.now),
      own_tier(choose_tier(options)),
      inbox(std::make_shared<Inbox>(options.slots + options.queue)),
      scheduler(backend, options, *inbox, runtime, tier != nullptr ? tier : own_tier.get(), turn_tokens) {}

std::shared_ptr<Client> Rig::submit(const GenerationRequest& request, const std::shared_ptr<Guide>& reference) {
    const std::shared_ptr<Client> client = submit_whole({request}).front();
    if (reference) client->reference = reference;
    return client;
}

Clients Rig::submit_whole(const std::vector<GenerationRequest>& choices) {
    Submission submission{.settings = static_cast<const GenerationSettings&>(choices.front())};
    Clients added;
    for (const GenerationRequest& choice : choices) {
        const bool is_first = added.empty() || submission.prompts.back().tokens != choice.prompt;
        if (is_first) submission.prompts.push_back({choice.prompt, choice.boundaries});
        submission.prompts.back().choices.push_back({choice.sampling.seed, choice.sampling.choice, choice.guide});
        Client& client = *added.emplace_back(std::make_shared<Client>(choice));
        client.request.score_prompt &= is_first;
        client.reference = choice.guide;
    }
    std::vector<std::unique_ptr<Generation>> generations = inbox->submit(std::move(submission), backend.now);
    for (size_t i = 0; i < added.size(); ++i) added[i]->generation = std::move(generations[i]);
    clients_.insert(clients_.end(), added.begin(), added.end());
    return added;
}

bool Rig::step() {
    const bool worked = [&] {
        const WatchHeap watch(&heap);
        return scheduler.step();
    }();
    while (workers_keep_up && runtime.run_piece()) continue;
    require(backend.violation.empty(), backend.violation.c_str());
    require(backend.queued_steps() == scheduler.in_flight().size() || !scheduler.device_lost().empty(),
            "a launched step is forgotten");
    require(scheduler.in_flight().size() <= (worked ? 1 : 0), "a step is left unfinished");
    audit();
    read_replies();
    return worked;
}

void Rig::read_replies() {
    std::erase_if(clients_, [&](const std::shared_ptr<Client>& client) {
        if (client->generation && client->reads) client->read();
        if (client->generation && !client->finish) return false;
        require(client->is_right(scheduler.limits().context), "a reply is wrong");
        return true;
    });
}

void Rig::finish(const Client& client) {
    while (!client.finish || !scheduler.in_flight().empty()) {
        require(step() || client.finish || inbox->notifier().wait({}), "the scheduler is idle with work left");
    }
}

void Rig::drain() {
    while (!clients_.empty()) finish(*std::shared_ptr(clients_.front()));
}

std::shared_ptr<Client> Rig::run(const GenerationRequest& request) {
    std::shared_ptr<Client> client = submit(request);
    finish(*client);
    return client;
}

double Rig::milliseconds() const {
    return std::chrono::duration<double, std::milli>(backend.now.time_since_epoch()).count();
}

// Every byte that the allocator counts has a holder, and is of the kind that it is counted as.
void Rig::audit() const {
    const Limits& limits = scheduler.limits();
    const BufferAllocator& allocator = scheduler.cache().allocator();
    const size_t held = allocator.running_bytes() + allocator.cached_bytes();
    require(std::ssize(scheduler.slots().running()) <= limits.slots, "too many sequences run");
    require(allocator.cached_bytes() <= limits.cache_budget, "the cache is over its budget");
    require(held <= limits.memory, "too much memory is held");
    require(backend.resident_bytes() <= limits.memory, "too much memory is resident");

    Tally tally(allocator.sizes());
    tally_running(scheduler, tally);
    require(tally.bytes() == allocator.running_bytes(), "a running buffer has leaked");
    tally_cached(scheduler, tally);
    require(tally.bytes() == held, "a cached buffer has leaked");
}

}  // namespace reprise::testing
