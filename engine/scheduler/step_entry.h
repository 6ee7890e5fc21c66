#pragma once

#include <optional>
#include <vector>

#include "engine/cache/cache.h"
#include "engine/scheduler/row_shares.h"

namespace reprise {

// Decoding writes a sequence's state back once in this many tokens, and logs the others.
inline constexpr int kFoldInterval = 4;

// One sequence's part in one step, with the buffers that it writes. They become the sequence's only by `commit`.
class StepEntry {
public:
    // Nothing if memory is short even for the rows alone, without drafts or records.
    static std::optional<StepEntry> plan(const RowShare& share, Cache& cache);
    // While this entry of one decoding row runs, as number `index` of its step: moves the sequence past it at once, and
    // plans the row of the token that it will yield. It must still be committed, and is still discarded if it fails.
    // If the sequence has a guide, the new entry runs under a guessed mask, and may be committed with no rows.
    std::optional<StepEntry> plan_next(int index, Cache& cache);

    [[nodiscard]] const RowShare& share() const { return share_; }
    [[nodiscard]] Sequence& sequence() const { return *share_.sequence; }

    // Call once, and then run the step. The result refers to this entry.
    SequenceStep describe(std::vector<PageCopy>& page_copies);
    // Takes the drafts off the sequence's tokens again.
    void withdraw_drafts() const { sequence().tokens.resize(length_); }
    // Advances the sequence over the first `rows` rows, whose tokens it must have, and stores the checkpoints.
    void commit(int rows, Cache& cache);

private:
    explicit StepEntry(const RowShare& share)
        : share_(share), position_(share.sequence->position()), length_(share.sequence->length()) {}

    bool take_buffers(Cache& cache, bool generous);
    void describe_masks(int outputs);
    [[nodiscard]] int end() const { return position_ + share_.rows; }
    [[nodiscard]] std::optional<int> best_fold() const;
    bool take_pages(Cache& cache);
    bool take_recurrence(Cache& cache, bool logged);
    void take_checkpoints(Cache& cache);
    void advance(int rows, const Cache& cache);
    void advance_recurrence(int rows);
    void store_checkpoints(Cache& cache, bool was_reading);

    struct Saved {
        Checkpoint checkpoint;
        CheckpointKind kind;
    };

    RowShare share_;
    int position_;
    int length_;
    int feed_from_ = -1;
    bool tentative_ = false;  // its row may have to run again
    bool advanced_ = false;
    Buffer copied_page_;              // the copy to make of a borrowed page; after `describe`, the borrowed one
    std::optional<Checkpoint> fold_;  // the sequence's next state
    std::vector<Buffer> records_;     // of the last rows
    std::vector<Saved> checkpoints_;  // states for the cache alone
    std::vector<Buffer> still_read_;  // what `plan_next` took from the sequence while the step needs it

    std::vector<BufferId> ids_;
    std::vector<StateSave> saves_;
    std::vector<const uint32_t*> masks_;
};

}  // namespace reprise
