// Steady decoding on a backend that queues steps: each is planned and launched before the one before has finished.
#include <algorithm>
#include <exception>
#include <utility>

#include "backends/device_lost.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {
namespace {

// After this many steps the queue is left to empty, for the chores that come between steps.
constexpr int kMostStepsInARow = 16;
// A wrong guess at a mask costs its sequence a whole step, so it takes a long run of equal masks to risk one.
constexpr int kSteadyMasks = 16;

bool is_plain_stream(const RowShare& share) {
    return share.rows == 1 && !share.sequence->reading() && share.sequence->has_steady_mask(kSteadyMasks);
}

}  // namespace

// With drafts or prompts, what comes next depends on how the step turns out.
bool Scheduler::is_steady(const std::vector<StepEntry>& entries) const {
    return backend_.traits().queues_steps && entries.size() == slots_.running().size() &&
           std::ranges::all_of(entries, is_plain_stream, &StepEntry::share);
}

// Empty if anything but another plain step is called for, or memory is short.
std::vector<StepEntry> Scheduler::plan_ahead(std::vector<StepEntry>& entries) {
    const std::vector<Sequence*> streams = slots_.ready();
    const auto is_ending = [](const Sequence* sequence) {
        return sequence->length() + 1 >= sequence->max_length || sequence->channel->cancelled();
    };
    if (inbox_.has_arrivals() || std::ranges::any_of(streams, is_ending) ||
        !std::ranges::all_of(share_rows(streams, backend_.traits(), costs_, drafts_), is_plain_stream)) {
        return {};
    }
    std::vector<StepEntry> next;
    for (StepEntry& entry : entries) {
        std::optional<StepEntry> follower = entry.plan_next(static_cast<int>(next.size()), cache_);
        if (!follower) return {};
        next.push_back(std::move(*follower));
    }
    return next;
}

// A sequence that ends keeps its buffers until the step that was launched behind its last has finished.
void Scheduler::run_ahead(std::vector<StepEntry> entries) {
    const std::vector<Sequence*> streams = slots_.ready();
    std::vector<std::optional<Ending>> endings(streams.size());
    std::vector<char> misguessed(streams.size());
    int unfinished = 0;
    const auto launch = [&](std::vector<StepEntry>& step) {
        if (step.empty()) return;
        const Description description = describe(step);
        backend_.launch({description.page_copies, description.sequences});
        ++unfinished;
    };
    const auto finish = [&] {
        --unfinished;
        results_.assign(streams.size(), {});
        backend_.finish(results_);
    };

    try {
        TimePoint start = clock_();
        launch(entries);
        for (int steps = 1; !entries.empty(); ++steps) {
            // The device is busy with this step while the masks that were guessed for it are checked.
            for (size_t i = 0; i < streams.size(); ++i)
                misguessed[i] = !endings[i] && !masking_.confirm_guess(*streams[i]);
            const bool goes_on = steps < kMostStepsInARow && std::ranges::none_of(misguessed, std::identity()) &&
                                 std::ranges::none_of(endings, [](const auto& ending) { return ending.has_value(); });
            std::vector<StepEntry> next = goes_on ? plan_ahead(entries) : std::vector<StepEntry>();
            launch(next);
            finish();
            const TimePoint now = clock_();
            learn_time({.streams = static_cast<int>(streams.size())}, now - std::exchange(start, now));
            for (size_t i = 0; i < streams.size(); ++i) {
                if (misguessed[i] && !results_[i].failed) {
                    entries[i].commit(0, cache_);
                } else if (!endings[i]) {
                    endings[i] = commit(std::move(entries[i]), results_[i]);
                } else if (endings[i]->keep_work && !results_[i].failed) {
                    entries[i].commit(1, cache_);  // the stop token has been read
                } else {
                    endings[i]->keep_work = false;
                }
            }
            entries = std::move(next);
        }
    } catch (const DeviceLost&) {
        throw;
    } catch (const std::exception& error) {
        for (size_t i = 0; i < streams.size(); ++i) {
            if (!endings[i]) endings[i] = report_failure(*streams[i], error.what());
            endings[i]->keep_work = false;
        }
        try {
            if (unfinished > 0) finish();
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its sequences have just failed
        }
    }
    for (size_t i = 0; i < streams.size(); ++i) {
        if (endings[i]) end(*streams[i], *endings[i]);
    }
}

}  // namespace reprise
