#include "engine/scheduler/sequence_cache.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

// After this many bad entries, a request does without the tier.
constexpr int kMostFailedLoads = 8;
// In a smaller cache, the states of a reply push out the one at the end of its prompt.
constexpr size_t kFewStates = 4;

}  // namespace

bool SequenceCache::start(Sequence& sequence, int matched) {
    if (!start_load(sequence)) return false;
    share_last_page(sequence);
    sequence.slot.prefill_end = sequence.length();
    plan_checkpoints(sequence, matched);
    return true;
}

bool SequenceCache::start_load(Sequence& sequence) {
    if (traffic_ == nullptr || sequence.failed_loads >= kMostFailedLoads) return true;
    Slot& slot = sequence.slot;
    const std::vector<TierEntry> entries = traffic_->find(sequence.reusable(), slot.progress);
    if (entries.empty()) return true;
    slot.load = traffic_->load(entries, slot.progress);
    if (!slot.load && traffic_->release_memory()) {
        traffic_->collect();  // abandoned writes let go at once
        slot.load = traffic_->load(entries, slot.progress);
    }
    // If no memory will come free either, it prefills instead.
    return slot.load || !traffic_->release_memory();
}

bool SequenceCache::finish_load(Sequence& sequence) {
    Slot& slot = sequence.slot;
    const std::shared_ptr<TierLoad> load = std::move(slot.load);
    if (load->overdue) {
        sequence.failed_loads = kMostFailedLoads;
        return false;
    }
    if (!load->succeeded) {
        ++sequence.failed_loads;  // the bad entry is now passed over, so the next start finds the next best
        return false;
    }
    slot.progress = std::move(load->progress);
    slot.borrows_page = false;
    plan_checkpoints(sequence, std::max(sequence.report.matched, sequence.position()));
    store(sequence);
    return true;
}

void SequenceCache::plan_checkpoints(Sequence& sequence, int matched) const {
    Slot& slot = sequence.slot;
    const Checkpoint& restored = slot.progress.checkpoint;
    const size_t room = cache_.sizes().state == 0 ? 0 : cache_.budget() / cache_.sizes().state;
    slot.last_checkpoint = restored.position;
    // The prompt's last state can go to the tier even if the cache has no room for it.
    const bool saves_states = cache_.sizes().state > 0 && (room > 0 || traffic_ != nullptr);
    slot.checkpoints = saves_states ? CheckpointPlan(sequence.length(), sequence.request.boundaries, matched, restored,
                                                     room, cache_.grid_tokens())
                                    : CheckpointPlan(sequence.length());
    if (!sequence.report.started) sequence.report.matched = matched;
}

void SequenceCache::keep_ended(const Sequence& sequence) {
    store(sequence);
    if (traffic_ != nullptr) write_to_tier(sequence);
}

void SequenceCache::keep_preempted(const Sequence& sequence) {
    store(sequence);
    if (traffic_ == nullptr) return;
    if (traffic_->traits().is_swap_space || traffic_->has_grown_much(sequence.key(), sequence.position())) {
        write_to_tier(sequence);
    }
}

void SequenceCache::store(const Sequence& sequence) {
    const Slot& slot = sequence.slot;
    cache_.store(sequence.key(), slot.progress.pages, slot.tail ? slot.tail->checkpoint() : slot.progress.checkpoint,
                 sequence.prefilling() ? CheckpointKind::kPromptEnd : CheckpointKind::kReplyEnd);
}

void SequenceCache::write_to_tier(const Sequence& sequence) const {
    const CacheKey key = sequence.key(sequence.position());
    const std::vector<Buffer>& pages = sequence.slot.progress.pages;
    if (cache_.sizes().state > 0) return traffic_->write(key, pages, cache_.boundary_and_end_states(key));
    // With no state, whole pages serve any edit, and only the ends of the prompt and the reply need partly filled ones.
    const TierTraits& tier = traffic_->traits();
    const size_t most_tokens = tier.capacity / tier.size_of(cache_.sizes().page) * kPageTokens;
    const int end = static_cast<int>(std::min(key.tokens.size(), most_tokens));
    traffic_->write(key, pages, std::vector<Checkpoint>{{std::min(sequence.prompt_length - 1, end)}, {end}});
}

// The prompt's last state may be evicted before the reply ends. Swap space gets it this early only if that is likely,
// since the copy competes with decoding.
void SequenceCache::write_prompt(Sequence& sequence) const {
    const BufferAllocator& allocator = cache_.allocator();
    const bool tight =
        cache_.budget() < kFewStates * cache_.sizes().state || allocator.running_bytes() > allocator.memory() / 2;
    if (traffic_->traits().is_swap_space && !tight) return;
    write_to_tier(sequence);
    share_last_page(sequence);
}

void SequenceCache::share_last_page(Sequence& sequence) const {
    sequence.slot.borrows_page = cache_.sizes().page > 0 && sequence.position() % kPageTokens != 0;
}

void SequenceCache::offer_tail(Sequence& sequence, const Sequences& running) const {
    if (cache_.sizes().state == 0) return;
    if (traffic_ != nullptr && sequence.position() == sequence.prompt_length) write_prompt(sequence);
    const size_t tails = std::ranges::count_if(running, [](const auto& other) { return other->slot.tail.has_value(); });
    if ((tails + 1) * ReplyTail::most_bytes(cache_.sizes()) <= cache_.tail_room()) {
        sequence.slot.tail.emplace(sequence.slot.progress.checkpoint);
    }
}

bool SequenceCache::drop_tails(const Sequences& running) {
    bool dropped = false;
    for (const auto& sequence : running) dropped |= std::exchange(sequence->slot.tail, std::nullopt).has_value();
    return dropped;
}

void SequenceCache::trim(const Sequences& running) {
    if (!cache_.trim()) drop_tails(running);
}

void SequenceCache::collect_jobs() {
    if (traffic_ != nullptr) traffic_->collect();
}

}  // namespace reprise
