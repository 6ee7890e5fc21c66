#include "engine/self_check/trial.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "models/families/equations.h"

namespace reprise {
namespace {

constexpr int kTrialStreams = 64;
constexpr int kTrialPages = Trial::kMostTokens / kPageTokens;  // of a stream
constexpr int kTrialRecords = 4;

}  // namespace

Trial::Trial(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), ids_(size_t{kTrialStreams} * std::max(kTrialPages, kTrialRecords)) {
    for (int i = 0; i <= kMostTokens + kTrialStreams; ++i) text_.push_back(i * 101 % kMiniatureSize);
    std::iota(ids_.begin(), ids_.end(), 0);
    backend_->reserve(Pool::kState, kTrialStreams);
    backend_->reserve(Pool::kRecord, kTrialStreams * kTrialRecords);
    backend_->reserve(Pool::kPage, kTrialStreams * kTrialPages);
}

std::vector<TokenReading> Trial::read(std::span<const StepRun> runs, int streams) {
    const SamplingParams scoring{.logprobs = true, .top_logprobs = 5};
    const bool recurrent = traits().sizes.state > 0;
    const int first = take_streams(streams);
    std::vector<TokenReading> tokens;
    int logged = 0;
    for (const auto [count, rows] : runs) {
        for (int done = 0; done < count; ++done) {
            const int position = static_cast<int>(tokens.size());
            const bool logs = recurrent && logged + rows <= kTrialRecords;
            std::vector<StateSave> saves(streams);
            std::vector<SequenceStep> steps;
            for (int i = 0; i < streams; ++i) {
                const std::span records = std::span(ids_).subspan(size_t{kTrialRecords} * (first + i));
                saves[i] = {position + rows, first + i};
                SequenceStep& step = steps.emplace_back(step_of(first + i, position, rows));
                step.tokens = std::span(text_).subspan(streams - 1 - i);
                step.prompt_length = kMostTokens + 1;
                if (position == logged) step.state = kNoBuffer;
                step.replay = records.first(logged);
                step.records = records.subspan(logged, logs ? rows : 0);
                step.saves = {&saves[i], recurrent && !logs ? 1U : 0U};
                step.sampling = &scoring;
            }
            steps.back().outputs = steps.back().hidden_rows = rows;
            const SequenceResult result = run(steps).back();
            const std::ptrdiff_t width = std::ssize(result.hidden) / rows;
            for (int row = 0; row < rows; ++row) {
                const auto hidden = result.hidden.begin() + row * width;
                tokens.push_back({streams * rows, result.choices.at(row), {hidden, hidden + width}});
            }
            logged = logs ? logged + rows : 0;
        }
    }
    return tokens;
}

CrowdReading Trial::read_crowd(int streams) {
    constexpr int kPrompt = 2;
    const int first = take_streams(streams);
    std::vector<SamplingParams> draws(
        streams, {.temperature = 2, .top_k = 100, .top_p = 0.95F, .min_p = 0.01F, .repetition_penalty = 1.1F});
    std::vector<StateSave> saves(streams);
    std::vector<SequenceStep> steps;
    for (int i = 0; i < streams; ++i) {
        draws[i].seed = i;
        saves[i] = {kPrompt, first + i};
        SequenceStep& step = steps.emplace_back(step_of(first + i, 0, kPrompt));
        step.tokens = std::span(text_).subspan(i, kPrompt);
        step.prompt_length = kPrompt;
        step.saves = {&saves[i], traits().sizes.state > 0 ? 1U : 0U};
        step.outputs = 1;
        step.sampling = &draws[i];
    }
    CrowdReading crowd;
    for (const SequenceResult& result : run(steps)) crowd.sampled.push_back(result.choices.at(0).token);
    if (!traits().has_draft_head) return crowd;

    // Greedily, since the noise of a draw would often hide a fault of the head.
    const SamplingParams greedy{.temperature = 0};
    for (int i = 0; i < streams; ++i) {
        SequenceStep& step = steps[i] = step_of(first + i, kPrompt, 2);
        step.tokens = std::span(text_).subspan(i, kPrompt + 1);
        step.prompt_length = kPrompt;
        step.head_drafts = step.hidden_rows = 1;
        step.outputs = 2;
        step.sampling = &greedy;
    }
    for (SequenceResult& result : run(steps)) crowd.drafted.push_back(std::move(result.hidden));
    return crowd;
}

bool Trial::runs_ahead_rightly() {
    if (!traits().queues_steps) return true;
    constexpr int kPrompt = 2;
    const int stream = take_streams(1);
    const bool recurrent = traits().sizes.state > 0;
    const int rows = traits().has_draft_head ? 3 : 1;
    const SamplingParams draw{.temperature = 2, .logprobs = true};
    const std::span records = std::span(ids_).subspan(size_t{kTrialRecords} * stream, recurrent ? rows : 0);
    std::vector<Token> tokens(text_.begin(), text_.begin() + kPrompt + 1);
    const auto step_at = [&](int position, int count) {
        SequenceStep step = step_of(stream, position, count);
        step.tokens = tokens;
        step.prompt_length = kPrompt;
        step.outputs = count;
        step.sampling = &draw;
        if (recurrent && position > kPrompt) step.replay = records.first(position - kPrompt);
        return step;
    };
    const StateSave save{kPrompt, stream};
    SequenceStep prompt = step_at(0, kPrompt);
    prompt.saves = {&save, recurrent ? 1U : 0U};
    run({&prompt, 1});

    SequenceStep round = step_at(kPrompt, rows);
    round.head_drafts = rows - 1;
    round.records = records;
    SequenceStep ahead = step_at(kPrompt + rows, 1);
    ahead.feed_from = 0;
    backend_->launch({{}, {&round, 1}});
    backend_->launch({{}, {&ahead, 1}});
    SequenceResult first;
    SequenceResult second;
    backend_->finish({&first, 1});
    backend_->finish({&second, 1});
    if (first.failed || second.failed) return false;

    for (const TokenChoice& choice : first.choices) tokens.push_back(choice.token);
    const SequenceStep waiting = step_at(static_cast<int>(tokens.size()) - 1, 1);
    return run({&waiting, 1})[0].choices == second.choices;
}

int Trial::take_streams(int count) {
    if (streams_ + count > kTrialStreams) throw std::logic_error("the self-check has too many streams");
    return std::exchange(streams_, streams_ + count);
}

SequenceStep Trial::step_of(int stream, int position, int rows) const {
    if (position + rows > kMostTokens) throw std::logic_error("the self-check's text is too short");
    return {.position = position,
            .rows = rows,
            .state = traits().sizes.state > 0 && position > 0 ? stream : kNoBuffer,
            .pages = std::span(ids_).subspan(size_t{kTrialPages} * stream, (position + rows - 1) / kPageTokens + 1)};
}

std::vector<SequenceResult> Trial::run(std::span<const SequenceStep> steps) {
    std::vector<SequenceResult> results(steps.size());
    backend_->run({{}, steps}, results);
    if (std::ranges::any_of(results, &SequenceResult::failed)) {
        throw std::runtime_error("a step gave numbers that are not finite");
    }
    return results;
}

}  // namespace reprise
