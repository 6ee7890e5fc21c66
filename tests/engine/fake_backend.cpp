#include "tests/engine/fake_backend.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "tests/engine/test_heap.h"

namespace reprise::testing {
namespace {

uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash + value + 1) * 0x9E3779B97F4A7C15;
    return hash ^ (hash >> 29);
}

// Element i stands for the first i tokens.
std::vector<uint64_t> hashes_of(std::span<const Token> tokens, const SamplingParams& sampling) {
    std::vector<uint64_t> hashes(tokens.size() + 1, mix(0, sampling.choice));
    for (size_t i = 0; i < tokens.size(); ++i) hashes[i + 1] = mix(hashes[i], tokens[i]);
    return hashes;
}

bool copies(uint64_t hash, const SamplingParams& sampling) {
    return sampling.top_k == kCopying || (sampling.top_k == kMixed && mix(hash, sampling.seed) % 8 != 0);
}

TokenChoice next_token(std::span<const Token> tokens, uint64_t hash, const SamplingParams& sampling,
                       const uint32_t* mask = nullptr) {
    const uint64_t noise = mix(mix(hash, sampling.seed), 1);
    const bool copied = copies(hash, sampling) && tokens.size() >= kPeriod;
    Token token = copied ? tokens[tokens.size() - kPeriod] : static_cast<Token>(noise % kVocabulary);
    while (mask != nullptr && (mask[token / 32] >> (token % 32) & 1) == 0) token = (token + 1) % kVocabulary;
    return {token, -static_cast<float>((mask != nullptr ? mix(noise, mask[0]) : noise) >> 44)};
}

TokenChoice score(Token given, uint64_t hash) {
    return {given, -static_cast<float>(mix(hash, given) >> 44)};
}

std::vector<Mask> make_masks() {
    std::vector<Mask> masks;
    for (int changes = 0; changes < 48; ++changes) {
        MaskBits bits = no_tokens(kVocabulary);
        for (size_t i = 0; i < bits.size(); ++i) bits[i] = ~(0x10001U << mix(changes, i) % 16);
        masks.push_back(changes % 3 == 2 ? nullptr : std::make_shared<MaskBits>(std::move(bits)));
    }
    return masks;
}

}  // namespace

Mask FakeGuide::mask_after(std::span<const Token> reply) {
    static const auto& masks = *new std::vector(make_masks());  // a worker may outlive main
    if (hook_) hook_(reply.size());
    size_t index = 0;
    for (const Token token : reply) {
        if (!allows(masks[index], token)) throw std::logic_error("a guide was given a token that it had not allowed");
        if (token % run_ == 0) index = (index + 1) % masks.size();
    }
    return masks[index] ? std::make_shared<MaskBits>(*masks[index]) : nullptr;  // equal masks are not one object
}

std::vector<TokenChoice> FakeBackend::scores(std::span<const Token> tokens, const SamplingParams& sampling) {
    const std::vector<uint64_t> hashes = hashes_of(tokens, sampling);
    std::vector<TokenChoice> choices;
    for (size_t i = 1; i < tokens.size(); ++i) choices.push_back(score(tokens[i], hashes[i]));
    return choices;
}

std::vector<TokenChoice> FakeBackend::continuation(std::vector<Token> tokens, const SamplingParams& sampling, int count,
                                                   Guide* guide) {
    std::vector<TokenChoice> choices;
    for (uint64_t hash = hashes_of(tokens, sampling).back(); std::ssize(choices) < count;) {
        const Mask mask = guide != nullptr ? guide->mask_after(std::span(tokens).last(choices.size())) : nullptr;
        choices.push_back(next_token(tokens, hash, sampling, mask ? mask->data() : nullptr));
        tokens.push_back(choices.back().token);
        hash = mix(hash, tokens.back());
    }
    return choices;
}

void FakeBackend::check(bool holds, const char* rule) const {
    if (!holds && violation.empty()) violation = rule;
}

void FakeBackend::reserve(Pool pool, int count) {
    reserved_[static_cast<size_t>(pool)] = count;
}

void FakeBackend::prepare(Pool pool, BufferId id) {
    const WatchHeap unwatched(nullptr);
    const std::scoped_lock lock(mutex_);
    memory_[static_cast<size_t>(pool)].try_emplace(id);
}

void FakeBackend::release(Pool pool, BufferId id) {
    const std::scoped_lock lock(mutex_);
    memory_[static_cast<size_t>(pool)].erase(id);
}

size_t FakeBackend::resident_bytes() const {
    size_t bytes = 0;
    for (const Pool pool : {Pool::kState, Pool::kRecord, Pool::kPage}) {
        bytes += resident_buffers(pool) * traits_.sizes.of(pool);
    }
    return bytes;
}

FakeBackend::Cells& FakeBackend::write(Pool pool, BufferId id) {
    check(id >= 0 && id < reserved_[static_cast<size_t>(pool)], "an id is out of range");
    if (!memory_[static_cast<size_t>(pool)].contains(id)) fresh_bytes += traits_.sizes.of(pool);
    return memory_[static_cast<size_t>(pool)][id];
}

const FakeBackend::Cells& FakeBackend::read(Pool pool, BufferId id) {
    check(memory_[static_cast<size_t>(pool)].contains(id), "a buffer is read that holds nothing");
    return write(pool, id);
}

// A queued step may not write what is downloaded, nor use what is uploaded.
void FakeBackend::check_transfer(Pool pool, BufferId id, int tokens, bool upload) const {
    for (const QueuedStep& queued : queue_) {
        for (const QueuedEntry& entry : queued.entries) {
            bool clashes = false;
            if (pool == Pool::kState) {
                clashes =
                    std::ranges::count(entry.saves, id, &StateSave::state) > 0 || (upload && entry.step.state == id);
            } else if (const auto page = std::ranges::find(entry.pages, id); page != entry.pages.end()) {
                clashes = upload ||
                          (page - entry.pages.begin()) * kPageTokens + tokens > entry.step.position - entry.fed_drafts;
            }
            check(!clashes, "a buffer is moved while a step uses it");
        }
    }
}

void FakeBackend::download(Pool pool, BufferId id, int tokens, std::span<std::byte> bytes) const {
    if (before_transfer) before_transfer(false);
    const std::scoped_lock lock(mutex_);
    check_transfer(pool, id, tokens, false);
    std::ranges::fill(bytes, std::byte{});
    const size_t cells = pool == Pool::kPage ? tokens : 1;
    std::memcpy(bytes.data(), memory_[static_cast<size_t>(pool)].at(id).data(), cells * sizeof(uint64_t));
}

void FakeBackend::upload(Pool pool, BufferId id, std::span<const std::byte> bytes) {
    if (before_transfer) before_transfer(true);
    const std::scoped_lock lock(mutex_);
    check_transfer(pool, id, kPageTokens, true);
    std::memcpy(write(pool, id).data(), bytes.data(), sizeof(Cells));
}

void FakeBackend::check_shape(const SequenceStep& entry) {
    const int end = entry.position + entry.rows;
    check(entry.rows > 0 && entry.outputs <= entry.rows, "rows or outputs are out of range");
    check(entry.head_drafts == 0 || traits_.has_draft_head, "there is no draft head");
    check(entry.head_drafts < entry.rows && std::min(entry.outputs, end - entry.prompt_length + 1) <= kMaxDrafts + 1,
          "too many drafts");
    check(
        entry.head_drafts == 0 ? std::ssize(entry.tokens) >= end : std::ssize(entry.tokens) == end - entry.head_drafts,
        "the tokens do not cover the rows");
    check(entry.outputs == 0 || end - entry.outputs + 1 >= entry.prompt_length || entry.sampling->logprobs,
          "an output lies within the prompt");
    check(entry.masks.empty() || std::ssize(entry.masks) == entry.outputs, "there is not a mask for each output");
    check(std::ssize(entry.records) <= entry.rows && std::ssize(entry.replay) <= entry.position, "too many records");
    check(traits_.sizes.page == 0 ? entry.pages.empty() : std::ssize(entry.pages) * kPageTokens >= end,
          "the pages do not cover the rows");
    int earliest = entry.position - (entry.feed_from >= 0 ? static_cast<int>(entry.replay.size()) : 0);
    for (const StateSave& save : entry.saves) {
        check(save.position >= earliest && save.position <= end, "saves are out of order or range");
        check(save.state != entry.state || &save == &entry.saves.back(), "an early save overwrites the state");
        earliest = save.position + 1;
    }
}

// A buffer that an entry writes may appear nowhere else in the step, but as that entry's own state.
void FakeBackend::check_sharing(const Step& step) {
    std::vector<std::tuple<Pool, BufferId, bool>> uses;
    for (const SequenceStep& entry : step.sequences) {
        if (entry.saves.empty() || entry.saves.back().state != entry.state) {
            uses.emplace_back(Pool::kState, entry.state, false);
        }
        for (const StateSave& save : entry.saves) uses.emplace_back(Pool::kState, save.state, true);
        for (const BufferId id : entry.replay) uses.emplace_back(Pool::kRecord, id, false);
        for (const BufferId id : entry.records) uses.emplace_back(Pool::kRecord, id, true);
        for (int i = 0; i < std::ssize(entry.pages); ++i) {
            uses.emplace_back(Pool::kPage, entry.pages[i], i >= entry.position / kPageTokens);
        }
    }
    std::ranges::sort(uses);
    for (size_t i = 1; i < uses.size(); ++i) {
        const auto [pool, id, written] = uses[i];
        check(!written || pool != std::get<0>(uses[i - 1]) || id != std::get<1>(uses[i - 1]),
              "a buffer is written while it is shared");
    }
}

// The model's own allocations are not watched, but the results are the engine's.
void FakeBackend::run(const Step& step, std::span<SequenceResult> results) {
    compute(step, results);
    for (size_t i = 0; i < results.size(); ++i) {
        for (TokenChoice& choice : results[i].choices) choice.top.resize(step.sequences[i].sampling->top_logprobs);
    }
}

void FakeBackend::compute(const Step& step, std::span<SequenceResult> results) {
    const WatchHeap unwatched(nullptr);
    if (before_step) before_step(step);
    const std::scoped_lock lock(mutex_);
    int step_rows = 0;
    double cost = step_cost;
    for (const SequenceStep& entry : step.sequences) {
        check_shape(entry);
        step_rows += entry.rows;
        cost += row_cost * entry.rows * (1 + entry.position / row_cost_doubles_at) + head_cost * entry.head_drafts;
    }
    check(step_rows <= traits_.max_rows, "the step has too many rows");
    check(!results.empty() && results.size() == step.sequences.size(), "there is not one result for each sequence");
    check_sharing(step);
    if (!violation.empty()) throw std::logic_error(violation);

    for (const PageCopy& copy : step.page_copies) write(Pool::kPage, copy.to) = read(Pool::kPage, copy.from);
    for (size_t i = 0; i < results.size(); ++i) run_entry(step.sequences[i], results[i]);
    ++steps;
    rows += step_rows;
    now += std::chrono::microseconds(static_cast<int64_t>(1000 * cost));
}

void FakeBackend::launch(const Step& step) {
    const WatchHeap unwatched(nullptr);
    if (before_launch) before_launch();
    const std::scoped_lock lock(mutex_);
    check(traits_.queues_steps && queue_.size() < 2, "too many steps are queued");
    steps_ahead += std::ssize(queue_);
    const auto copy = [](const auto& span) { return std::vector(span.begin(), span.end()); };
    QueuedStep& queued = queue_.emplace_back(copy(step.page_copies));
    for (const SequenceStep& entry : step.sequences) {
        int fed_drafts = 0;
        if (entry.feed_from >= 0) {
            const SequenceStep& before = queue_.front().entries.at(entry.feed_from).step;
            fed_drafts = before.head_drafts;
            check(before.rows == 1 + fed_drafts, "an entry follows drafts that are not the head's");
            check(std::ssize(entry.tokens) == entry.position - fed_drafts, "a fed row has a token");
            check(fed_drafts == 0 || entry.saves.empty() || entry.saves.back().position <= std::ssize(entry.tokens),
                  "a state is saved after a draft that may be rejected");
            fed_after_drafts += fed_drafts > 0 ? 1 : 0;
        }
        queued.entries.push_back({entry, copy(entry.tokens), copy(entry.replay), copy(entry.records), copy(entry.pages),
                                  copy(entry.saves), *entry.sampling, fed_drafts});
        for (const uint32_t* mask : entry.masks) {
            auto& masks = queued.entries.back().masks;
            if (mask == nullptr) {
                masks.emplace_back();
            } else {
                masks.emplace_back(mask, mask + no_tokens(kVocabulary).size());
            }
        }
    }
}

void FakeBackend::finish(std::span<SequenceResult> results) {
    const WatchHeap unwatched(nullptr);
    std::unique_lock lock(mutex_);
    QueuedStep queued = std::move(queue_.at(0));
    queue_.pop_front();
    lock.unlock();
    const std::vector<SequenceResult> before = std::exchange(previous_, {});
    std::vector<SequenceStep> sound;  // the entries that do not follow a failure
    std::vector<size_t> places;
    for (size_t i = 0; i < queued.entries.size(); ++i) {
        auto& [step, tokens, replay, records, pages, saves, sampling, fed_drafts, masks, mask_pointers] =
            queued.entries[i];
        results[i] = {.failed = true};
        if (step.feed_from >= 0) {
            if (before.empty() || before.at(step.feed_from).failed) continue;
            for (const TokenChoice& choice : before[step.feed_from].choices) tokens.push_back(choice.token);
            const int rejected = step.position + 1 - static_cast<int>(tokens.size());
            step.position -= rejected;
            if (traits_.sizes.state > 0) replay.resize(replay.size() - rejected);
            moved_back += rejected > 0 ? 1 : 0;
        }
        std::tie(step.tokens, step.replay, step.records, step.pages, step.saves) =
            std::tie(tokens, replay, records, pages, saves);
        step.sampling = &sampling;
        for (const MaskBits& mask : masks) mask_pointers.push_back(mask.empty() ? nullptr : mask.data());
        step.masks = mask_pointers;
        sound.push_back(step);
        places.push_back(i);
    }
    std::vector<SequenceResult> made(sound.size());
    if (!sound.empty()) run({queued.page_copies, sound}, made);
    for (size_t i = 0; i < made.size(); ++i) results[places[i]] = made[i];
    previous_.assign(results.begin(), results.end());
}

void FakeBackend::run_entry(const SequenceStep& entry, SequenceResult& result) {
    const SamplingParams& sampling = *entry.sampling;
    const int end = entry.position + entry.rows;
    std::vector<Token> tokens(entry.tokens.begin(), entry.tokens.begin() + (end - entry.head_drafts));
    std::vector<uint64_t> hashes = hashes_of(tokens, sampling);
    while (std::ssize(tokens) < end) {
        const Token right = next_token(tokens, hashes.back(), sampling).token;
        tokens.push_back(copies(hashes.back(), sampling) ? right : (right + 1) % kVocabulary);
        hashes.push_back(mix(hashes.back(), tokens.back()));
    }

    result = {.failed = poisons && poisons(entry)};
    const uint64_t poison = result.failed ? 0xBAD : 0;
    if (traits_.sizes.state > 0) advance_state(entry, hashes, poison);
    for (int start = 0; start < end && traits_.sizes.page > 0; start += kPageTokens) {
        Cells& page = write(Pool::kPage, entry.pages[start / kPageTokens]);
        for (int i = start; i < std::min(end, start + kPageTokens); ++i) {
            if (i >= entry.position) {
                page[i - start] = hashes[i + 1] ^ poison;
            } else if (page[i - start] != hashes[i + 1]) {
                check(false, "a page holds the wrong keys");
            }
        }
    }

    for (int next = end - entry.outputs + 1; next <= end && !result.failed; ++next) {
        const uint32_t* mask = entry.masks.empty() ? nullptr : entry.masks[result.choices.size()];
        result.choices.push_back(next < entry.prompt_length
                                     ? score(entry.tokens[next], hashes[next])
                                     : next_token(std::span(tokens).first(next), hashes[next], sampling, mask));
        if (next < end && result.choices.back().token != tokens[next]) break;
    }
}

void FakeBackend::advance_state(const SequenceStep& entry, std::span<const uint64_t> hashes, uint64_t poison) {
    uint64_t state = entry.state == kNoBuffer ? hashes[0] : read(Pool::kState, entry.state)[0];
    for (const BufferId id : entry.replay) {
        const Cells& record = read(Pool::kRecord, id);
        check(record[0] == state, "a record does not follow from the state");
        state = record[1];
    }
    check(state == hashes[entry.position], "the state is wrong");

    int position = entry.position + entry.rows - static_cast<int>(entry.records.size());
    for (const BufferId id : entry.records) {
        Cells& record = write(Pool::kRecord, id);
        record[0] = hashes[position];
        record[1] = hashes[++position] ^ poison;
    }
    for (const StateSave& save : entry.saves) write(Pool::kState, save.state)[0] = hashes[save.position] ^ poison;
    state_writes += std::ssize(entry.saves);
}

}  // namespace reprise::testing
