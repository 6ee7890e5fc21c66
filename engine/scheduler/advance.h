#pragma once

#include "engine/scheduler/step_entry.h"

namespace reprise {

// For an entry whose step has finished: moves the sequence past the first `rows` rows, whose tokens it must have, and
// stores the checkpoints that it has reached.
void advance(StepEntry& entry, int rows, Cache& cache);

// False if the entry writes a state that is due to be stored as a checkpoint.
bool can_advance_early(const StepEntry& entry, const Cache& cache);

// For a decode entry that is still running: moves the sequence past its first row, so that the next can be planned.
// It stores no checkpoint, now or in advance(), since the next step may overwrite the state.
void advance_early(StepEntry& entry, const Cache& cache);

}  // namespace reprise
