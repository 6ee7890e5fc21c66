#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <utility>

#include "backends/device_lost.h"
#include "engine/scheduler/advance.h"
#include "engine/scheduler/step_description.h"
#include "engine/scheduler/summary.h"
#include "platform/invariant.h"

namespace reprise {
namespace {

// Of the cause of a lost device.
constexpr size_t kLongestCause = 1024;

// Moves the scores of prompt tokens from the start of `choices` to the sequence.
void take_scores(Sequence& sequence, std::vector<TokenChoice>& choices) {
    const int count = std::min(sequence.unscored, static_cast<int>(choices.size()));
    sequence.prompt_scores.reserve(sequence.prompt_scores.size() + sequence.unscored);
    std::move(choices.begin(), choices.begin() + count, std::back_inserter(sequence.prompt_scores));
    choices.erase(choices.begin(), choices.begin() + count);
    sequence.unscored -= count;
}

}  // namespace

Scheduler::Scheduler(Backend& backend, const EngineOptions& options, Inbox& inbox, Runtime& runtime, Tier* tier,
                     int turn_tokens)
    : backend_(backend),
      inbox_(inbox),
      runtime_(runtime),
      limits_(resolve_limits(backend.traits(), options)),
      stop_tokens_(options.stop_tokens),
      on_request_end_(options.on_request_end),
      drafts_(options.draft, backend.traits().has_draft_head),
      costs_(limits_.slots),
      cache_(backend, limits_.memory, limits_.cache_budget),
      traffic_(tier != nullptr && cache_.enabled()
                   ? std::make_unique<TierTraffic>(*tier, backend, cache_, options.model_identity, runtime,
                                                   [&inbox] { inbox.wake(); })
                   : nullptr),
      sequence_cache_(cache_, traffic_.get()),
      slots_(limits_, turn_tokens, cache_, sequence_cache_),
      step_began_(runtime.now()) {
    device_lost_.reserve(kLongestCause);
}

WorkTotals Scheduler::totals() const {
    WorkTotals totals = totals_;
    totals.preemptions = slots_.preemptions();
    return totals;
}

// Nothing that follows a fault needs memory.
bool Scheduler::step() {
    try {
        if (device_lost_.empty()) return try_step();
    } catch (const DeviceLost& error) {
        device_lost_ = std::string_view(error.what()).substr(0, kLongestCause);
        in_flight_.clear();
        inbox_.notifier().set_alarm(kNever);
    } catch (const std::logic_error& error) {
        broken_invariant(error.what());
    } catch (const std::exception& error) {
        contain(fault_of(error));
        return true;
    }
    fail_all({device_lost_}, false);
    return false;
}

bool Scheduler::try_step() {
    if (in_flight_.empty()) {
        update_slots();
        launch(plan());
    }
    if (in_flight_.empty()) {
        idle();
        return false;
    }
    launch(plan_ahead(in_flight_.front().entries));
    finish();
    clean_up();
    return true;
}

void Scheduler::idle() {
    TimePoint alarm = step_began_ + kIdleTime;
    if (runtime_.now() < alarm) {
        or_do_without([&] { cache_.prepare_spares(); });
    } else {
        or_do_without([&] { cache_.give_back_spares(); });
        alarm = kNever;
    }
    inbox_.notifier().set_alarm(traffic_ ? std::min(alarm, traffic_->next_deadline()) : alarm);
}

void Scheduler::update_slots() {
    const bool has_news = inbox_.take_news();  // first, so that any request that it is about is in the queue
    slots_.queue().add(inbox_.take());
    if (has_news) {
        slots_.queue().visit([](const OpenRequest& request) { return request.ticket->has_news.exchange(false); },
                             [&](Sequence& sequence) {
                                 const Channel& channel = *sequence.channel;
                                 if (!channel.cancelled()) return slots_.note_reader(sequence);
                                 sequence.ending = {channel.complete() ? "stop" : "cancelled"};
                                 remove(sequence);
                             });
    }
    slots_.admit();
    sequence_cache_.trim(slots_.running());
}

// A backend that does not queue steps runs the whole step here.
void Scheduler::launch(std::vector<StepEntry> entries) {
    if (entries.empty()) return;
    if (in_flight_.empty()) {
        steps_in_a_row_ = 0;
        step_began_ = runtime_.now();
    }
    ++steps_in_a_row_;
    StepInFlight& flight = in_flight_.emplace_back();
    flight.entries = std::move(entries);
    flight.results.resize(flight.entries.size());
    for (const StepEntry& entry : flight.entries) {
        note_start(entry.sequence(), step_began_);
        add_to_shape(flight.shape, entry.share);
    }
    costs_.expect(flight.shape);

    const StepDescription description(flight.entries);
    if (backend_.traits().queues_steps) {
        backend_.launch(description.step());
        flight.queued = true;
    } else {
        backend_.run(description.step(), flight.results);
    }
}

// Waits for the oldest step in flight, and commits it.
void Scheduler::finish() {
    auto& [entries, shape, results, queued] = in_flight_.front();
    if (std::exchange(queued, false)) backend_.finish(results);
    const TimePoint now = runtime_.now();
    const std::chrono::duration<double> time = now - std::exchange(step_began_, now);
    costs_.learn(shape, time.count());
    masking_.note_step(time);

    // All the workers start on their masks before any is waited for.
    for (size_t i = 0; i < entries.size(); ++i) {
        if (!results[i].failed && !entries[i].sequence().ending && !entries[i].guess_is_wrong)
            Masking::ask_after(entries[i].share, results[i].choices);
    }
    for (size_t i = 0; i < entries.size(); ++i) {
        commit(entries[i], results[i], in_flight_.size() > 1 ? &in_flight_.back().entries[i] : nullptr);
    }
    in_flight_.pop_front();
}

// `next` is the sequence's entry in a step that was launched behind this one.
void Scheduler::commit(StepEntry& entry, SequenceResult& result, StepEntry* next) {
    Sequence& sequence = entry.sequence();
    if (result.failed) sequence.fail({"The model produced numbers that are not finite, or no token was allowed."});
    if (sequence.ending && !sequence.ending->keep_work) return;

    // If the reply has ended, this step was launched early and ran its stop token. The cache gets that row, and what it
    // sampled is dropped.
    const int yielded = static_cast<int>(result.choices.size());
    const int rows = entry.guess_is_wrong ? 0 : sequence.ending ? 1 : deliver(entry, result.choices);
    advance(entry, rows, cache_);
    if (next != nullptr) {
        next->position = sequence.position();
        next->length = sequence.length();
        next->guess_is_wrong = rows < yielded;
    }
    slots_.queue().count_work(sequence, entry.position, entry.position + rows, entry.share.prefill);
    if (entry.share.prefill && !sequence.prefilling() && !sequence.ending) {
        sequence_cache_.offer_tail(sequence, slots_.running());
    }
}

// Gives the step's tokens to the sequence and to its reader. Returns how many of the entry's rows to keep.
int Scheduler::deliver(const StepEntry& entry, std::vector<TokenChoice>& choices) {
    Sequence& sequence = entry.sequence();
    const RowShare& share = entry.share;
    take_scores(sequence, choices);
    masking_.confirm_drafts(share, choices);
    GenerationUpdate update = accept(sequence, choices);
    const int tokens = static_cast<int>(update.tokens.size());
    const std::optional<FinishReason> finish = update.finish;
    if (!finish) Masking::ask_next(sequence);
    if (!choices.empty()) {
        if (!sequence.report.first_token) {
            sequence.report.first_token = runtime_.now();
            totals_.prompt_tokens += sequence.prompt_length;
            totals_.cached_tokens += sequence.report.cached_tokens();
        }
        update.prompt_scores = std::move(sequence.prompt_scores);
        sequence.channel->send(std::move(update));
    }
    if (finish) sequence.ending = {finish == FinishReason::kStop ? "stop" : "length"};
    if (share.prefill) return share.rows;

    sequence.report.drafts_offered += share.draft.depth;
    totals_.drafts_offered += share.draft.depth;
    drafts_.learn(sequence.slot.drafts, share.draft, static_cast<int>(choices.size()) - 1);
    return tokens;
}

// Appends the chosen tokens to the sequence, up to the one that ends it. All but the last equalled their drafts.
GenerationUpdate Scheduler::accept(Sequence& sequence, std::vector<TokenChoice>& choices) {
    GenerationUpdate update{.cached_tokens = sequence.report.cached_tokens()};
    if (!choices.empty() && sequence.max_length == sequence.prompt_length) update.finish = FinishReason::kLength;
    for (size_t i = 0; i < choices.size() && !update.finish; ++i) {
        const Token token = choices[i].token;
        const bool drafted = i + 1 < choices.size();
        sequence.tokens.push_back(token);
        sequence.report.drafts_accepted += drafted ? 1 : 0;
        totals_.drafts_accepted += drafted ? 1 : 0;
        ++totals_.generated;
        update.tokens.push_back({std::move(choices[i]), drafted});
        if (!sequence.owner->settings.ignore_eos && std::ranges::find(stop_tokens_, token) != stop_tokens_.end()) {
            update.finish = FinishReason::kStop;
        } else if (sequence.length() >= sequence.max_length) {
            update.finish = FinishReason::kLength;
        }
    }
    return update;
}

void Scheduler::contain(const Fault& fault) {
    if (!in_flight_.empty()) {
        fail_in_flight(fault);
    } else if (Sequence* sequence = slots_.take_half_started()) {
        sequence->fail(fault);
        remove(*sequence);
    } else {
        for (Sequence* planned : slots_.running()) {
            if (slots_.is_ready(*planned)) planned->fail(fault);
        }
    }
    clean_up();
}

// A step that is still queued on the backend stays in `in_flight_`, so that its buffers live until it has finished.
void Scheduler::fail_in_flight(const Fault& fault) {
    for (const StepInFlight& flight : in_flight_) {
        for (const StepEntry& entry : flight.entries) entry.sequence().fail(fault);
    }
    if (!in_flight_.back().queued) in_flight_.pop_back();
    if (!in_flight_.empty() && !in_flight_.front().queued) in_flight_.pop_front();
}

void Scheduler::fail_all(const Fault& fault, bool keep_work) {
    slots_.queue().add(inbox_.take());
    slots_.queue().visit([](const OpenRequest&) { return true; },
                         [&](Sequence& sequence) {
                             sequence.fail(fault);
                             sequence.ending->keep_work = keep_work;
                             remove(sequence);
                         });
    clean_up();
}

void Scheduler::shut_down() {
    while (!in_flight_.empty()) step();
    fail_all({"The server is shutting down."}, true);
}

void Scheduler::remove(Sequence& sequence) {
    invariant(in_flight_.empty(), "a sequence is removed while a step may use it");
    if (on_request_end_) or_do_without([&] { on_request_end_(summarize(sequence, runtime_.now())); });
    ++totals_.ended_requests;
    slots_.remove(sequence);
}

void Scheduler::clean_up() {
    const Sequences& running = slots_.running();
    for (size_t i = 0; in_flight_.empty() && i < running.size();) {
        if (running[i]->ending) {
            remove(*running[i]);
        } else {
            ++i;
        }
    }
    sequence_cache_.trim(running);
}

}  // namespace reprise
