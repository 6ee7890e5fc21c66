#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/scheduler/inbox.h"
#include "engine/scheduler/limits.h"
#include "engine/scheduler/masking.h"
#include "engine/scheduler/slots.h"
#include "engine/scheduler/step_entry.h"

namespace reprise {

// Plans, runs and commits one step at a time. It has no thread and no clock of its own, so a simulation can drive it.
class Scheduler {
public:
    using Clock = std::function<TimePoint()>;

    // Throws one line that names the cause if the options cannot be met.
    Scheduler(Backend& backend, const EngineOptions& options, Inbox& inbox, Clock clock);

    // False if there is nothing to do until the inbox is woken. On a backend that queues steps, it may take several.
    bool step();
    void fail_all(const std::string& error);
    // Fails the open requests too, but keeps their work, so that their retries after a restart find it.
    void shut_down();

    [[nodiscard]] bool is_copying() const { return disk_ && disk_->has_jobs(); }
    [[nodiscard]] const Limits& limits() const { return limits_; }
    [[nodiscard]] const Cache& cache() const { return cache_; }
    [[nodiscard]] const Slots& slots() const { return slots_; }
    [[nodiscard]] const WorkTotals& ended() const { return ended_; }

private:
    struct Description {
        std::vector<PageCopy> page_copies;
        std::vector<SequenceStep> sequences;
    };

    struct Ending {
        std::string finish;  // for the log
        bool keep_work = true;
    };

    void take_arrivals();
    void remove_cancelled();
    std::vector<Sequence*> runnable();
    std::vector<StepEntry> plan();
    static Description describe(std::vector<StepEntry>& entries);
    void run(std::vector<StepEntry> entries);
    void learn_time(const StepShape& shape, std::chrono::duration<double> time);
    std::optional<Ending> commit(StepEntry entry, SequenceResult& result);
    GenerationUpdate accept(Sequence& sequence, std::vector<TokenChoice>& choices) const;
    static Ending report_failure(Sequence& sequence, const std::string& error);
    void fail(Sequence& sequence, const std::string& error) { end(sequence, report_failure(sequence, error)); }
    void end(Sequence& sequence, const Ending& ending);

    // In run_ahead.cpp.
    [[nodiscard]] bool is_steady(const std::vector<StepEntry>& entries) const;
    std::vector<StepEntry> plan_ahead(std::vector<StepEntry>& entries);
    void run_ahead(std::vector<StepEntry> entries);

    Backend& backend_;
    Inbox& inbox_;
    Clock clock_;
    Limits limits_;
    std::vector<Token> stop_tokens_;
    std::function<void(const RequestSummary&)> on_request_end_;
    WorkTotals ended_;
    DraftPolicy drafts_;
    StepCosts costs_;
    Masking masking_;
    Cache cache_;
    std::unique_ptr<DiskCache> disk_;
    Slots slots_;
    uint64_t arrivals_ = 0;
    std::vector<SequenceResult> results_;
};

}  // namespace reprise
