#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

#include "backends/device_lost.h"
#include "engine/scheduler/summary.h"

namespace reprise {
namespace {

// Until its first token, a request's report holds the earliest place that it has run from.
void note_start(Sequence& sequence, TimePoint now) {
    RequestReport& report = sequence.report;
    const Checkpoint& from = sequence.slot.progress.checkpoint;
    if (!report.started || (!report.first_token && from.end() < report.cached_tokens())) {
        report.restored = from.position;
        report.replayed = static_cast<int>(from.log.size());
        report.matched = std::max(report.matched, from.end());
    }
    if (!report.started) report.started = now;
}

// Moves the scores of prompt tokens from the start of `choices` to the sequence.
void take_scores(Sequence& sequence, std::vector<TokenChoice>& choices) {
    const int count = std::min(sequence.unscored, static_cast<int>(choices.size()));
    std::move(choices.begin(), choices.begin() + count, std::back_inserter(sequence.prompt_scores));
    choices.erase(choices.begin(), choices.begin() + count);
    sequence.unscored -= count;
}

}  // namespace

Scheduler::Scheduler(Backend& backend, const EngineOptions& options, Inbox& inbox, Clock clock)
    : backend_(backend),
      inbox_(inbox),
      clock_(std::move(clock)),
      limits_(resolve_limits(backend.traits(), options)),
      stop_tokens_(options.stop_tokens),
      on_request_end_(options.on_request_end),
      drafts_(options.draft, backend.traits().has_draft_head),
      costs_(limits_.slots),
      cache_(backend, limits_.memory, limits_.cache_budget),
      disk_(options.cache_dir.empty() && (options.cache_host == 0 || !cache_.enabled())
                ? nullptr
                : std::make_unique<DiskCache>(backend, cache_, options, [&inbox] { inbox.wake(); })),
      slots_(limits_.slots, cache_, disk_.get()) {}

bool Scheduler::step() {
    take_arrivals();
    remove_cancelled();
    slots_.admit();
    slots_.trim_cache();

    std::vector<StepEntry> entries = plan();
    if (entries.empty()) {
        cache_.stock_up();
        return false;
    }
    if (is_steady(entries)) {
        run_ahead(std::move(entries));
    } else {
        run(std::move(entries));
    }
    slots_.trim_cache();
    return true;
}

void Scheduler::take_arrivals() {
    for (Arrival& arrival : inbox_.take()) {
        auto sequence = std::make_unique<Sequence>();
        sequence->number = ++arrivals_;
        sequence->tokens = std::move(arrival.request.prompt);
        sequence->prompt_length = sequence->length();
        sequence->max_length =
            sequence->length() + std::min(arrival.request.max_tokens, limits_.context - sequence->length());
        sequence->unscored = arrival.request.score_prompt ? sequence->length() - 1 : 0;
        sequence->request = std::move(arrival.request);
        sequence->channel = std::move(arrival.channel);
        sequence->report.arrived = arrival.time;
        slots_.add(std::move(sequence));
    }
}

void Scheduler::remove_cancelled() {
    for (const Sequences* list : {&slots_.running(), &slots_.waiting()}) {
        for (size_t i = list->size(); i-- > 0;) {
            Sequence& sequence = *(*list)[i];
            if (sequence.channel->cancelled()) end(sequence, {sequence.channel->complete() ? "stop" : "cancelled"});
        }
    }
}

// The ready sequences, but for those that wait for a mask.
std::vector<Sequence*> Scheduler::runnable() {
    std::vector<Sequence*> ready = slots_.ready();
    for (Sequence* sequence : ready) {
        if (!sequence->request.guide) continue;
        sequence->mask_worker = std::make_unique<MaskWorker>(std::move(sequence->request.guide),
                                                             [inbox = inbox_.shared_from_this()] { inbox->wake(); });
    }
    std::erase_if(ready, [&](Sequence* sequence) {
        if (masking_.collect(*sequence)) return false;
        if (!sequence->known.error.empty()) {
            report_failure(*sequence, sequence->known.error);  // which may quote the grammar, so the log gets less
            end(*sequence, {"error: The reply's grammar could not be followed.", false});
            inbox_.wake();  // its slot is free for the next step
        }
        return true;
    });
    return ready;
}

std::vector<StepEntry> Scheduler::plan() {
    std::vector<RowShare> shares = share_rows(runnable(), backend_.traits(), costs_, drafts_);
    masking_.fit_drafts(shares);
    std::vector<StepEntry> entries;
    for (const RowShare& share : shares) {
        if (share.rows == 0 || !slots_.is_running(*share.sequence)) continue;
        do {
            if (std::optional<StepEntry> entry = StepEntry::plan(share, cache_)) {
                entries.push_back(std::move(*entry));
                break;
            }
        } while (slots_.make_room(*share.sequence));
    }
    return entries;
}

Scheduler::Description Scheduler::describe(std::vector<StepEntry>& entries) {
    Description description;
    for (StepEntry& entry : entries) description.sequences.push_back(entry.describe(description.page_copies));
    return description;
}

void Scheduler::run(std::vector<StepEntry> entries) {
    const TimePoint start = clock_();
    StepShape shape;
    for (const StepEntry& entry : entries) {
        note_start(entry.sequence(), start);
        add_to_shape(shape, entry.share());
    }
    const Description description = describe(entries);
    results_.assign(entries.size(), {});
    try {
        backend_.run({description.page_copies, description.sequences}, results_);
    } catch (const DeviceLost&) {
        throw;
    } catch (const std::exception& error) {
        for (const StepEntry& entry : entries) {
            entry.withdraw_drafts();
            fail(entry.sequence(), error.what());
        }
        return;
    }
    learn_time(shape, clock_() - start);
    for (size_t i = 0; i < entries.size(); ++i) {
        if (!results_[i].failed) Masking::ask_after(entries[i].share(), results_[i].choices);
    }
    for (size_t i = 0; i < entries.size(); ++i) {
        Sequence& sequence = entries[i].sequence();
        const std::optional<Ending> ending = commit(std::move(entries[i]), results_[i]);
        if (ending) end(sequence, *ending);
    }
}

void Scheduler::learn_time(const StepShape& shape, std::chrono::duration<double> time) {
    costs_.learn(shape, time.count());
    masking_.note_step(time);
}

std::optional<Scheduler::Ending> Scheduler::commit(StepEntry entry, SequenceResult& result) {
    Sequence& sequence = entry.sequence();
    entry.withdraw_drafts();
    if (result.failed) {
        return report_failure(sequence, "The model produced numbers that are not finite, or no token was allowed.");
    }

    const RowShare& share = entry.share();
    const bool was_reading = sequence.reading();
    take_scores(sequence, result.choices);
    masking_.confirm_drafts(share, result.choices);
    GenerationUpdate update = accept(sequence, result.choices);
    const int tokens = static_cast<int>(update.tokens.size());
    const std::optional<FinishReason> finish = update.finish;
    if (!finish) Masking::ask_next(sequence);
    if (!result.choices.empty()) {
        if (!sequence.report.first_token) sequence.report.first_token = clock_();
        update.prompt_scores = std::move(sequence.prompt_scores);
        sequence.channel->send(std::move(update));
    }
    entry.commit(was_reading ? share.rows : tokens, cache_);

    if (!was_reading) {
        sequence.report.drafts_offered += share.draft.depth;
        drafts_.learn(sequence.slot.drafts, share.draft, static_cast<int>(result.choices.size()) - 1);
    }
    if (finish) return Ending{finish == FinishReason::kStop ? "stop" : "length"};
    if (was_reading && !sequence.reading()) slots_.offer_tail(sequence);
    return std::nullopt;
}

// Appends the chosen tokens to the sequence, up to the one that ends it. All but the last equalled their drafts.
GenerationUpdate Scheduler::accept(Sequence& sequence, std::vector<TokenChoice>& choices) const {
    GenerationUpdate update{.cached_tokens = sequence.report.cached_tokens()};
    if (!choices.empty() && sequence.max_length == sequence.prompt_length) update.finish = FinishReason::kLength;
    for (size_t i = 0; i < choices.size() && !update.finish; ++i) {
        const Token token = choices[i].token;
        const bool drafted = i + 1 < choices.size();
        sequence.tokens.push_back(token);
        sequence.report.drafts_accepted += drafted ? 1 : 0;
        update.tokens.push_back({std::move(choices[i]), drafted});
        if (!sequence.request.ignore_eos && std::ranges::find(stop_tokens_, token) != stop_tokens_.end()) {
            update.finish = FinishReason::kStop;
        } else if (sequence.length() >= sequence.max_length) {
            update.finish = FinishReason::kLength;
        }
    }
    return update;
}

void Scheduler::fail_all(const std::string& error) {
    take_arrivals();
    for (const Sequences* list : {&slots_.running(), &slots_.waiting()}) {
        while (!list->empty()) fail(*list->back(), error);
    }
}

void Scheduler::shut_down() {
    const std::string error = "The server is shutting down.";
    while (!slots_.running().empty()) {
        Sequence& sequence = *slots_.running().back();
        end(sequence, {.finish = report_failure(sequence, error).finish, .keep_work = true});
    }
    fail_all(error);
}

Scheduler::Ending Scheduler::report_failure(Sequence& sequence, const std::string& error) {
    sequence.channel->send(
        {.cached_tokens = sequence.report.cached_tokens(), .finish = FinishReason::kError, .error = error});
    return {"error: " + error, false};
}

void Scheduler::end(Sequence& sequence, const Ending& ending) {
    if (on_request_end_) on_request_end_(summarize(sequence, ending.finish, clock_()));
    add_work(ended_, sequence);
    ++ended_.ended_requests;
    slots_.remove(sequence, ending.keep_work);
}

}  // namespace reprise
