// The scheduler's first phase: which sequences take part in the next step, with which rows and buffers.
#include <algorithm>
#include <utility>

#include "engine/scheduler/advance.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {
namespace {

// Running ahead pauses after this many steps, since admitting requests and saving checkpoints need an idle backend.
constexpr int kMostStepsInARow = 16;
// A wrong guess at a mask costs its sequence a whole step, so it takes a long run of equal masks to risk one.
constexpr int kSteadyMasks = 16;

// With n-gram drafts or prefill, what comes next depends on tokens that the host has yet to see.
bool is_foreseeable(const RowShare& share) {
    return !share.prefill && (share.draft.depth == 0 || share.draft.from_head) &&
           share.sequence->has_steady_mask(kSteadyMasks);
}

// The sequence will decode another token, unless this step yields a stop token. Its tokens have room for both steps'.
bool goes_on(const StepEntry& entry) {
    const Sequence& sequence = entry.sequence();
    const int longest = sequence.length() + entry.share.rows;
    return is_foreseeable(entry.share) && !entry.guess_is_wrong && !sequence.ending && longest < sequence.max_length &&
           std::cmp_less(longest + kMaxDrafts, sequence.tokens.capacity()) && !sequence.channel->cancelled();
}

}  // namespace

// False if the sequence waits for a mask, or has failed.
bool Scheduler::can_run(Sequence& sequence) {
    if (sequence.ending) return false;
    if (masking_.collect(sequence)) return true;
    // The client's message may quote the grammar, which stays out of the log.
    if (!sequence.known.error.empty())
        sequence.fail({sequence.known.error, "The reply's grammar could not be followed."});
    return false;
}

std::vector<Sequence*> Scheduler::runnable() {
    std::vector<Sequence*> ready = slots_.ready();
    for (Sequence* sequence : ready) {
        try {
            sequence->unfold();
            if (!sequence->request.guide) continue;
            sequence->masks = std::make_unique<ReplyMasks>(std::move(sequence->request.guide), runtime_,
                                                           [inbox = inbox_.shared_from_this()] { inbox->wake(); });
        } catch (const std::exception& error) {  // no memory, or no thread
            sequence->fail(fault_of(error));
        }
    }
    std::erase_if(ready, [&](Sequence* sequence) {
        if (can_run(*sequence)) return false;
        if (sequence->ending) inbox_.wake();  // its slot is free for the next step
        return true;
    });
    clean_up();
    return ready;
}

// If all that were given rows must wait for memory, the rows go to the others.
std::vector<StepEntry> Scheduler::plan() {
    for (std::vector<Sequence*> ready = runnable();;) {
        std::vector<RowShare> shares = share_rows(ready, backend_.traits(), costs_, drafts_);
        masking_.fit_drafts(shares);
        std::vector<StepEntry> entries = take_buffers(shares);
        if (!entries.empty()) return entries;
        ready.clear();
        for (const RowShare& share : shares) {
            if (share.rows == 0 && share.sequence->standing == Standing::kRunning) ready.push_back(share.sequence);
        }
        if (ready.size() == shares.size()) return {};
    }
}

std::vector<StepEntry> Scheduler::take_buffers(std::span<const RowShare> shares) {
    std::vector<StepEntry> entries;
    entries.reserve(shares.size());
    for (const RowShare& share : shares) {
        if (share.rows == 0 || share.sequence->standing != Standing::kRunning) continue;
        std::optional<StepEntry> entry = plan_entry(share, cache_);
        while (!entry && slots_.make_room(*share.sequence)) {
            std::erase_if(entries,
                          [](const StepEntry& other) { return other.sequence().standing != Standing::kRunning; });
            sequence_cache_.trim(slots_.running());
            entry = plan_entry(share, cache_);
        }
        if (entry) entries.push_back(std::move(*entry));
    }
    return entries;
}

// Plans the step after `current` while that runs, if in both every running sequence decodes, with head drafts or none.
std::vector<StepEntry> Scheduler::plan_ahead(std::vector<StepEntry>& current) {
    if (!backend_.traits().queues_steps) return {};
    for (StepEntry& entry : current) {
        Sequence& sequence = entry.sequence();
        if (entry.guess_is_wrong || !entry.mask_is_guess || sequence.ending) continue;
        entry.guess_is_wrong = !masking_.confirm_guess(sequence);
    }
    if (steps_in_a_row_ >= kMostStepsInARow || current.size() != slots_.running().size() || inbox_.has_arrivals()) {
        return {};
    }
    std::vector<Sequence*> sequences;
    for (const StepEntry& entry : current) {
        if (!goes_on(entry) || !slots_.is_ready(entry.sequence()) || !can_advance_early(entry, cache_)) return {};
        sequences.push_back(&entry.sequence());
    }
    std::vector<RowShare> shares = share_rows(sequences, backend_.traits(), costs_, drafts_);
    if (!std::ranges::all_of(shares, is_foreseeable)) return {};

    std::vector<StepEntry> next;
    next.reserve(current.size());
    for (StepEntry& entry : current) {
        const int index = static_cast<int>(next.size());
        RowShare& share = shares[index];
        share.rows = std::min(share.rows, entry.sequence().max_length - entry.end() - 1);
        share.draft.depth = share.rows - 1;
        advance_early(entry, cache_);
        std::optional<StepEntry> ahead = plan_entry_ahead(share, entry, index, cache_);
        if (!ahead) return {};
        next.push_back(std::move(*ahead));
    }
    return next;
}

}  // namespace reprise
