#pragma once

#include <span>
#include <vector>

#include "engine/scheduler/sequence.h"
#include "engine/scheduler/step_costs.h"

namespace reprise {

// The rows that one sequence is to run in a step.
struct RowShare {
    Sequence* sequence = nullptr;
    int rows = 0;  // drafts included
    Draft draft;
};

// Divides a step among the `ready` sequences, which come oldest first, and returns a share for each in that order.
// Every stream gets its next token and its drafts. Prompts get the rest: all of it, or what takes little time if
// somebody would be kept waiting. On a GPU, no step is long.
std::vector<RowShare> share_rows(std::span<Sequence* const> ready, const BackendTraits& backend, const StepCosts& costs,
                                 const DraftPolicy& policy);

void add_to_shape(StepShape& shape, const RowShare& share);

}  // namespace reprise
