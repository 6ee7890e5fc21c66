#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/backend.h"

namespace reprise {

// One token, or one vector, on its way through a pass.
struct Row {
    int sequence = 0;  // in its pass
    int position = 0;
    int rope_position = 0;
    int trunk_row = 0;              // whose token it takes; in the trunk's pass, its own index
    std::span<const float> vector;  // if not empty, it takes the place of the token's embedding
};

// What to make of one row of logits.
struct SampleRequest {
    const SamplingParams* params = nullptr;
    std::span<const Token> earlier;  // the sequence's tokens before the step; later ones may be known only to a device
    int prompt_length = 0;
    const uint32_t* mask = nullptr;
    std::optional<Token> given;  // score this token instead of drawing one
    bool logprobs = false;
};

// Chooses the token that follows a row.
struct Sample {
    SampleRequest request;
    int row = 0;  // in its pass
    // The trunk's rows [first_latest, end_latest) hold the tokens between `request.earlier` and the one to choose.
    // Any of its sequence's `fed_drafts` come before them.
    // A draft's token goes to the row `end_latest`.
    int first_latest = 0;
    int end_latest = 0;
};

// Rows that go through a list of ops together, and what is then sampled from them.
struct PassPlan {
    int depth = 0;  // 0 for the trunk; the draft head's passes count from 1
    std::vector<SequenceStep> sequences;
    std::vector<int> first_rows;  // of each sequence
    std::vector<Row> rows;
    std::vector<Sample> samples;
    int first_sample = 0;  // samples are numbered over the whole step

    [[nodiscard]] int size() const { return static_cast<int>(rows.size()); }
    [[nodiscard]] bool is_draft() const { return depth > 0; }
};

// A step as every device sees it: a pass of the draft head for each depth, and then one of the trunk. Its spans and
// pointers are valid only while the step is being launched.
struct StepPlan {
    // A sequence that goes on from the step before, which is still running. It is planned as if that step's drafts
    // were all accepted, and the device moves it back by those that were not.
    struct Feed {
        int sequence;
        int first_sample;  // of the step before: the one that its first draft must equal, or else its last
        int first_draft;   // among all drafts of that step, in the order of the trunk's rows
        int drafts;
    };
    // The state or record that holds the hidden vector from which a sequence's first draft starts.
    struct Carry {
        Pool pool;
        BufferId id;
    };
    struct RowRange {
        int first;
        int count;
    };

    size_t number = 0;  // steps count from 0
    std::span<const PageCopy> page_copies;
    std::vector<Token> tokens;  // of each row of the trunk; 0 where a draft or a feed is still to come
    std::vector<Feed> feeds;
    std::vector<int> fed_drafts;  // of each sequence of the trunk: its feed's drafts, or 0
    std::vector<Carry> carries;   // for each row of the first draft
    std::vector<PassPlan> drafts;
    PassPlan trunk;
    std::vector<RowRange> hidden_rows;  // of the trunk, to be returned

    [[nodiscard]] int samples() const { return trunk.first_sample + static_cast<int>(trunk.samples.size()); }
};

// `running` is the unfinished step before it, or null.
void plan_step(const Step& step, const StepPlan* running, StepPlan& plan);

// The rows of a trunk's pass that are sampled or returned, and the last of each sequence, as a pass with no samples.
// It serves only ops without a state.
PassPlan used_rows(const PassPlan& trunk);

// A sequence's carry, if it is moved back by so many positions.
StepPlan::Carry carry_of(const SequenceStep& step, int rejected = 0);

// What a device hands back of a step.
struct StepOutput {
    struct Sampled {
        TokenChoice choice;
        bool failed = false;  // a logit was not finite, or no token was allowed
    };

    std::vector<Sampled> samples;
    std::vector<bool> not_finite;  // for each row of the trunk: of its hidden vector, or the last values that it has
    std::vector<float> hidden;     // the plan's `hidden_rows`, one after another
};

// Sorts a step's output into its sequences' results, each up to its first wrong draft.
void collect_results(const StepPlan& plan, const StepOutput& output, size_t hidden_width,
                     std::span<SequenceResult> results);

}  // namespace reprise
