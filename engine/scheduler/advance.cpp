#include "engine/scheduler/advance.h"

#include <algorithm>
#include <utility>

#include "platform/invariant.h"

namespace reprise {
namespace {

// Decoding writes a state only every few tokens, so it saves one up to this many early, to keep within the grid.
constexpr int kDecodeGridSlack = kStateWriteInterval + kMaxDrafts;

bool is_due_for_grid(const Slot& slot, int position, const Cache& cache) {
    return position - slot.last_checkpoint >= cache.grid_tokens() - kDecodeGridSlack;
}

void hand_over_recurrence(StepEntry& entry, int end) {
    Slot& slot = entry.sequence().slot;
    Checkpoint& current = slot.progress.checkpoint;
    std::vector<Buffer>& records = entry.records;
    const int first_logged = entry.end() - static_cast<int>(records.size());
    if (entry.next_state) {
        const int still_logged = std::max(0, entry.position - entry.next_state->position);
        entry.next_state->log.assign(current.log.end() - still_logged, current.log.end());
        current = std::move(*entry.next_state);
    }
    invariant(first_logged <= current.end() && current.end() <= end, "a state holds a row that does not count");
    records.resize(end - first_logged);
    current.log.insert(current.log.end(), records.begin() + (current.end() - first_logged), records.end());
    invariant(std::ssize(current.log) <= kMaxLog, "a sequence's log is too long");

    if (first_logged > entry.position) slot.tail.reset();
    if (slot.tail) slot.tail->extend(records, current);
}

void hand_over(StepEntry& entry, int rows, const Cache& cache) {
    Slot& slot = entry.sequence().slot;
    invariant(!entry.advanced && entry.sequence().position() == entry.position, "an entry advances out of turn");
    invariant(rows <= entry.share.rows, "an entry advances past its rows");
    entry.advanced = true;
    if (entry.page_copy) {
        Buffer& page = slot.progress.pages[entry.position / kPageTokens];
        entry.replaced.push_back(std::exchange(page, std::move(entry.page_copy)));
        slot.borrows_page = false;
    }
    if (cache.sizes().state > 0) {
        hand_over_recurrence(entry, entry.position + rows);
    } else {
        slot.progress.checkpoint.position += rows;
    }
}

void store_checkpoints(const StepEntry& entry, Cache& cache) {
    Sequence& sequence = entry.sequence();
    Slot& slot = sequence.slot;
    const Checkpoint& current = slot.progress.checkpoint;
    const auto store = [&](const Checkpoint& checkpoint, CheckpointKind kind) {
        cache.store(sequence.key(), slot.progress.pages, checkpoint, kind);
        slot.last_checkpoint = checkpoint.position;
    };

    for (const auto& [checkpoint, kind] : entry.checkpoints) store(checkpoint, kind);
    if (!entry.share.prefill) {
        if (current.state && is_due_for_grid(slot, current.position, cache)) {
            store({current.position, current.state}, CheckpointKind::kGrid);
        }
    } else if (!sequence.prefilling() || cache.sizes().state == 0) {
        store(current, CheckpointKind::kPromptEnd);
    } else if (entry.next_state) {
        // A checkpoint at the end of the chunk is the sequence's own state.
        for (const auto planned : slot.checkpoints.between(current.position - 1, current.position)) {
            store(current, planned.kind);
        }
    }
}

// The next step may be overwriting the sequence's state, so the tail is not offered it.
void hand_over_drafts(const StepEntry& entry, int accepted, const Cache& cache) {
    invariant(accepted >= 0 && accepted < entry.share.rows, "an entry that advanced early must keep its first row");
    Slot& slot = entry.sequence().slot;
    Checkpoint& current = slot.progress.checkpoint;
    if (cache.sizes().state == 0) {
        current.position += accepted;
    } else if (accepted > 0) {
        const std::span records = std::span(entry.draft_records).first(accepted);
        current.log.insert(current.log.end(), records.begin(), records.end());
        if (slot.tail) slot.tail->extend(records, {});
    }
}

}  // namespace

void advance(StepEntry& entry, int rows, Cache& cache) {
    if (entry.advanced) return hand_over_drafts(entry, rows - 1, cache);
    hand_over(entry, rows, cache);
    store_checkpoints(entry, cache);
}

bool can_advance_early(const StepEntry& entry, const Cache& cache) {
    return !entry.next_state || !is_due_for_grid(entry.sequence().slot, entry.next_state->position, cache);
}

void advance_early(StepEntry& entry, const Cache& cache) {
    invariant(!entry.share.prefill, "a prefill advances before its outcome is known");
    if (cache.sizes().state > 0) {
        entry.draft_records.assign(entry.records.end() - entry.share.draft.depth, entry.records.end());
    }
    const Checkpoint& current = entry.sequence().slot.progress.checkpoint;
    if (entry.next_state) {
        entry.replaced = current.log;
        if (current.state.id() != entry.next_state->state.id()) entry.replaced.push_back(current.state);
    }
    hand_over(entry, 1, cache);
}

}  // namespace reprise
