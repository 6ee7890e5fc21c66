#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/runtime/runtime.h"
#include "engine/scheduler/inbox.h"
#include "engine/scheduler/limits.h"
#include "engine/scheduler/masking.h"
#include "engine/scheduler/slots.h"
#include "engine/scheduler/step_entry.h"

namespace reprise {

// After this long with no step, spare memory goes back to the system.
inline constexpr auto kIdleTime = std::chrono::seconds(60);

// Plans, runs and commits steps. Its time and its threads come from a Runtime, so a simulation can drive all of it.
class Scheduler {
public:
    // A step, from its launch until it is committed.
    struct StepInFlight {
        std::vector<StepEntry> entries;
        StepShape shape;
        std::vector<SequenceResult> results;
        bool queued = false;  // the backend has it, and has not been asked to finish it
    };

    // `tier` may be null. Throws one line that names the cause if the options cannot be met.
    Scheduler(Backend& backend, const EngineOptions& options, Inbox& inbox, Runtime& runtime, Tier* tier,
              int turn_tokens = kTurnTokens);

    // Takes one step to its end. During decoding on a backend that queues steps, it launches the next one first,
    // and returns with that in flight. False if there is nothing to do until the inbox is woken, or its alarm is due.
    // A fault or a refused allocation fails the sequence that it touches, or those of its step. A std::logic_error
    // stops the process.
    bool step();
    // Fails the open requests, but keeps their work, so that their retries after a restart find it.
    void shut_down();

    [[nodiscard]] const Limits& limits() const { return limits_; }
    [[nodiscard]] const Cache& cache() const { return cache_; }
    [[nodiscard]] const TierTraffic* traffic() const { return traffic_.get(); }
    [[nodiscard]] const Slots& slots() const { return slots_; }
    [[nodiscard]] const std::deque<StepInFlight>& in_flight() const { return in_flight_; }
    [[nodiscard]] WorkTotals totals() const;
    // The cause, once the backend can do no more. Every request then fails with it.
    [[nodiscard]] const std::string& device_lost() const { return device_lost_; }

private:
    bool try_step();
    void update_slots();
    void idle();

    // In planning.cpp. Both plans are empty if no step is to be launched.
    bool can_run(Sequence& sequence);
    std::vector<Sequence*> runnable();
    std::vector<StepEntry> plan();
    std::vector<StepEntry> plan_ahead(std::vector<StepEntry>& current);
    std::vector<StepEntry> take_buffers(std::span<const RowShare> shares);

    void launch(std::vector<StepEntry> entries);
    void finish();
    void commit(StepEntry& entry, SequenceResult& result, StepEntry* next);
    int deliver(const StepEntry& entry, std::vector<TokenChoice>& choices);
    GenerationUpdate accept(Sequence& sequence, std::vector<TokenChoice>& choices);

    void contain(const Fault& fault);
    void fail_in_flight(const Fault& fault);
    void fail_all(const Fault& fault, bool keep_work);
    void remove(Sequence& sequence);
    void clean_up();

    Backend& backend_;
    Inbox& inbox_;
    Runtime& runtime_;
    Limits limits_;
    std::vector<Token> stop_tokens_;
    std::function<void(const RequestSummary&)> on_request_end_;
    DraftPolicy drafts_;
    StepCosts costs_;
    Masking masking_;
    Cache cache_;
    std::unique_ptr<TierTraffic> traffic_;
    SequenceCache sequence_cache_;
    Slots slots_;

    std::deque<StepInFlight> in_flight_;  // the oldest first: two at most, and one between calls of `step`
    int steps_in_a_row_ = 0;              // launched since nothing was in flight
    TimePoint step_began_;                // when the backend began on the oldest step in flight, or ended the last
    WorkTotals totals_;
    std::string device_lost_;
};

}  // namespace reprise
