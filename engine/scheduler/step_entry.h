#pragma once

#include <optional>
#include <vector>

#include "engine/cache/cache.h"
#include "engine/scheduler/row_shares.h"

namespace reprise {

// Decoding writes a sequence's state once in this many tokens, and logs the others.
inline constexpr int kStateWriteInterval = 4;

// One sequence's part in one step, with the buffers that the step writes for it. Its life has three phases:
//
//   plan     takes the buffers, and gives the sequence nothing but empty pages (this file)
//   run      the backend fills them (step_description.h)
//   advance  moves the sequence past the rows that count, and hands it their buffers (advance.h)
//
// An entry that is dropped before it advances frees its buffers. When steps run ahead, an entry advances past its
// first row while it runs.
struct StepEntry {
    struct NewCheckpoint {
        Checkpoint checkpoint;
        CheckpointKind kind;
    };

    RowShare share;
    int position = 0;  // of its first row
    int length = 0;    // of the sequence when the step runs, without drafts

    Buffer page_copy;                        // takes the place of a borrowed page
    std::optional<Checkpoint> next_state;    // the sequence's state after the step, if that is written
    std::vector<Buffer> records;             // of the last rows
    std::vector<NewCheckpoint> checkpoints;  // states for the cache alone

    bool advanced = false;
    std::vector<Buffer> replaced;       // what advancing took from the sequence, and a step that still runs may read
    std::vector<Buffer> draft_records;  // if it advanced early: they wait for the step's outcome

    // For an entry that is planned while the step before it runs. Until that is committed, `position` and `length` are
    // as if it had accepted all its drafts.
    int feed_from = -1;               // as in SequenceStep
    int fed_drafts = 0;               // of that step
    std::vector<Buffer> fed_records;  // of those drafts
    bool mask_is_guess = false;       // it runs under the mask of the token before
    // The true mask differed or came too late, or the sequence kept fewer tokens than it went on from: no row counts.
    bool guess_is_wrong = false;

    [[nodiscard]] Sequence& sequence() const { return *share.sequence; }
    [[nodiscard]] int end() const { return position + share.rows; }
};

// If memory is short, decoding does without drafts and records. Nothing if even that does not fit.
std::optional<StepEntry> plan_entry(const RowShare& share, Cache& cache);

// Plans the decode rows that follow `before`, which is entry number `index` of the running step, and must have
// advanced. Nothing if memory is short.
std::optional<StepEntry> plan_entry_ahead(const RowShare& share, const StepEntry& before, int index, Cache& cache);

}  // namespace reprise
