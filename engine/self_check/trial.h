#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/backend.h"

namespace reprise {

// A run of steps of one size.
struct StepRun {
    int steps = 0;
    int rows = 0;
};

// What a backend made of one token of the text.
struct TokenReading {
    int step_rows = 0;  // of the whole step that had it
    TokenChoice next;
    std::vector<float> hidden;
};

// What a backend made of a crowd of short prompts, one entry for each.
struct CrowdReading {
    std::vector<Token> sampled;
    std::vector<std::vector<float>> drafted;  // the hidden vector of a drafted token; none without a draft head
};

// Takes a miniature through the self-check's steps. Each call throws if the numbers are not finite.
class Trial {
public:
    static constexpr int kMostTokens = 384;

    explicit Trial(std::unique_ptr<Backend> backend);

    [[nodiscard]] const BackendTraits& traits() const { return backend_->traits(); }

    // Reads the start of one text, in the last of `streams` sequences. As in the engine, short steps are logged.
    std::vector<TokenReading> read(std::span<const StepRun> runs, int streams = 1);
    CrowdReading read_crowd(int streams);
    // Whether a step that is launched before the last has finished gives the bits of one that waits for it.
    bool runs_ahead_rightly();

private:
    // No buffer serves two streams, so a kernel that writes nothing cannot pass on what another left.
    int take_streams(int count);
    [[nodiscard]] SequenceStep step_of(int stream, int position, int rows) const;
    std::vector<SequenceResult> run(std::span<const SequenceStep> steps);

    std::unique_ptr<Backend> backend_;
    std::vector<Token> text_;
    std::vector<BufferId> ids_;
    int streams_ = 0;
};

}  // namespace reprise
