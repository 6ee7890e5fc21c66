#include "engine/scheduler/step_entry.h"

#include <algorithm>
#include <utility>

#include "platform/invariant.h"

namespace reprise {
namespace {

static_assert(kStateWriteInterval >= 1 && kStateWriteInterval <= kTailTokens);

StepEntry new_entry(const RowShare& share) {
    return {.share = share, .position = share.sequence->position(), .length = share.sequence->length()};
}

bool take_until(std::vector<Buffer>& buffers, int count, Pool pool, Cache& cache) {
    while (std::ssize(buffers) < count) {
        Buffer buffer = cache.take(pool);
        if (!buffer) return false;
        buffers.push_back(std::move(buffer));
    }
    return true;
}

bool take_pages(StepEntry& entry, Cache& cache) {
    if (cache.sizes().page == 0) return true;
    Slot& slot = entry.sequence().slot;
    if (slot.borrows_page) {
        entry.page_copy = cache.take(Pool::kPage);
        if (!entry.page_copy) return false;
    }
    return take_until(slot.progress.pages, pages_for(entry.end()), Pool::kPage, cache);
}

// The position at which the sequence's state is best written, if any. The rows after it are logged.
std::optional<int> best_state_position(const StepEntry& entry) {
    const Slot& slot = entry.sequence().slot;
    const int current = slot.progress.checkpoint.position;
    if (entry.share.prefill) {
        if (current >= slot.checkpoints.last_state()) return std::nullopt;
        return std::clamp(slot.checkpoints.last_state(), entry.position, entry.end());
    }
    if (entry.end() - current < kStateWriteInterval) return std::nullopt;
    // A state cannot be rolled back, so it takes in only a row that is sure to count.
    const int sure = entry.position - entry.fed_drafts + (entry.mask_is_guess || entry.fed_drafts > 0 ? 0 : 1);
    return sure > current ? std::optional(sure) : std::nullopt;
}

// A state that nobody else holds is overwritten in place.
bool take_state(StepEntry& entry, int position, Cache& cache) {
    const Buffer& state = entry.sequence().slot.progress.checkpoint.state;
    entry.next_state = {position, state.unique() ? state : cache.take(Pool::kState)};
    return static_cast<bool>(entry.next_state->state);
}

// Those that the cache has room for, before the sequence's own state.
void take_checkpoints(StepEntry& entry, Cache& cache) {
    if (!entry.next_state) return;
    const Slot& slot = entry.sequence().slot;
    const int limit = std::max(entry.position, entry.next_state->position - 1);
    int last = slot.last_checkpoint;
    for (const auto [position, kind] : slot.checkpoints.between(entry.position, limit)) {
        if (Buffer state = cache.take_checkpoint(kind, position - last)) {
            entry.checkpoints.push_back({{position, std::move(state)}, kind});
            last = position;
        }
    }
}

bool take_usual_buffers(StepEntry& entry, Cache& cache) {
    if (!take_pages(entry, cache)) return false;
    if (cache.sizes().state == 0) return true;
    const std::optional<int> state_position = best_state_position(entry);
    if (state_position && !take_state(entry, *state_position, cache)) return false;
    // A reply tail needs the record of every row.
    const int first_logged =
        entry.sequence().slot.tail ? entry.position : std::max(entry.position, state_position.value_or(0));
    return take_until(entry.records, entry.end() - first_logged, Pool::kRecord, cache);
}

// The state is written after the last row, so no row needs a record.
bool take_fewest_buffers(StepEntry& entry, Cache& cache) {
    return take_pages(entry, cache) && (cache.sizes().state == 0 || take_state(entry, entry.end(), cache));
}

std::optional<StepEntry> with_buffers(StepEntry entry, bool (&take_buffers)(StepEntry&, Cache&), Cache& cache) {
    if (!take_buffers(entry, cache)) return std::nullopt;
    take_checkpoints(entry, cache);
    return {std::move(entry)};
}

}  // namespace

std::optional<StepEntry> plan_entry(const RowShare& share, Cache& cache) {
    if (std::optional<StepEntry> entry = with_buffers(new_entry(share), take_usual_buffers, cache)) return entry;
    // Without its records, a prompt would leave no state from which it could be sent again. One alone always fits.
    if (share.prefill) return std::nullopt;
    const RowShare undrafted{share.sequence, share.prefill, share.rows - share.draft.depth};
    return with_buffers(new_entry(undrafted), take_fewest_buffers, cache);
}

std::optional<StepEntry> plan_entry_ahead(const RowShare& share, const StepEntry& before, int index, Cache& cache) {
    const Sequence& sequence = *share.sequence;
    invariant(sequence.position() == sequence.length(), "a step is planned ahead of an entry that has not advanced");
    StepEntry entry = new_entry(share);
    entry.position = before.end();
    entry.length = before.end() + 1;
    entry.fed_drafts = before.share.draft.depth;
    entry.fed_records = before.draft_records;
    entry.feed_from = index;
    entry.mask_is_guess = sequence.masks != nullptr;
    return with_buffers(std::move(entry), take_usual_buffers, cache);
}

}  // namespace reprise
