#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/scheduler/inbox.h"
#include "engine/scheduler/limits.h"
#include "engine/scheduler/slots.h"
#include "engine/scheduler/step_entry.h"

namespace reprise {

// Plans, runs and commits one step at a time. It has no thread and no clock of its own, so a simulation can drive it.
class Scheduler {
public:
    using Clock = std::function<TimePoint()>;

    // Throws one line that names the cause if the options cannot be met.
    Scheduler(Backend& backend, const EngineOptions& options, Inbox& inbox, Clock clock);

    // False if there is nothing to do until the inbox is woken.
    bool step();
    void fail_all(const std::string& error);

    [[nodiscard]] const Limits& limits() const { return limits_; }
    [[nodiscard]] const Cache& cache() const { return cache_; }
    [[nodiscard]] const Slots& slots() const { return slots_; }

private:
    void take_arrivals();
    void remove_cancelled();
    std::vector<StepEntry> plan();
    void run(std::vector<StepEntry>& entries);
    void commit(StepEntry entry, SequenceResult& result);
    GenerationUpdate accept(Sequence& sequence, std::vector<TokenChoice>& choices) const;
    void fail(Sequence& sequence, const std::string& error);
    void end(Sequence& sequence, std::string_view finish, bool keep_work);

    Backend& backend_;
    Inbox& inbox_;
    Clock clock_;
    Limits limits_;
    std::vector<Token> stop_tokens_;
    DraftPolicy drafts_;
    StepCosts costs_;
    Cache cache_;
    std::unique_ptr<DiskCache> disk_;
    Slots slots_;
    uint64_t arrivals_ = 0;
    std::vector<SequenceResult> results_;
};

}  // namespace reprise
