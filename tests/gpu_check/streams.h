#pragma once

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "backends/backend.h"

namespace reprise {

// Takes copies of one text through a new backend in step. As in the engine, decode steps are logged, and every
// few of them the state is saved.
class Streams {
public:
    Streams(Backend& backend, int most_streams, int most_tokens)
        : backend_(backend),
          pages_each_(most_tokens / kPageTokens + 1),
          ids_(most_streams * std::max(pages_each_, kLog)) {
        std::iota(ids_.begin(), ids_.end(), 0);
        backend.reserve(Pool::kState, most_streams);
        backend.reserve(Pool::kRecord, most_streams * kLog);
        backend.reserve(Pool::kPage, most_streams * pages_each_);
    }

    void restart() { position_ = logged_ = 0; }

    // Runs the next `rows` tokens of each stream. Those from `prompt_length` on are sampled, though `tokens` is fed.
    std::vector<SequenceResult> step(int streams, int rows, int outputs) {
        const BufferSizes& sizes = backend_.traits().sizes;
        const bool recurrent = sizes.state > 0;
        const bool logs = recurrent && rows == 1 && logged_ < kLog;
        std::vector<StateSave> saves(streams);
        std::vector<SequenceStep> steps(streams);
        for (int i = 0; i < streams; ++i) {
            saves[i] = {position_ + rows, i};
            steps[i] = {.tokens = std::span(tokens).subspan(i * stagger),
                        .prompt_length = prompt_length,
                        .position = position_,
                        .rows = rows,
                        .state = recurrent && position_ > logged_ ? i : kNoBuffer,
                        .replay = std::span(ids_).subspan(i * kLog, logged_),
                        .records = std::span(ids_).subspan(i * kLog + logged_, logs ? 1 : 0),
                        .saves = {&saves[i], recurrent && !logs ? 1U : 0U},
                        .pages = std::span(ids_).subspan(i * pages_each_, (position_ + rows - 1) / kPageTokens + 1),
                        .outputs = outputs,
                        .sampling = &sampling};
        }
        std::vector<SequenceResult> results(streams);
        backend_.run({{}, steps}, results);
        for (const SequenceResult& result : results) {
            if (result.failed) throw std::runtime_error("a step gave numbers that are not finite");
        }
        position_ += rows;
        logged_ = logs ? logged_ + 1 : 0;
        return results;
    }

    std::vector<Token> tokens;
    size_t stagger = 0;  // each stream starts this much further into the text than the one before
    int prompt_length = 0;
    SamplingParams sampling;

private:
    static constexpr int kLog = 3;

    Backend& backend_;
    int pages_each_;
    std::vector<BufferId> ids_;
    int position_ = 0;
    int logged_ = 0;
};

}  // namespace reprise
