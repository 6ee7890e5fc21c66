#pragma once

#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/buffer_pools.h"
#include "backends/cpu/workers.h"
#include "backends/ops.h"
#include "backends/step_rules.h"

namespace reprise::cpu {

// The sequences of one pass, with their rows laid end to end.
struct Batch {
    struct Row {
        int sequence;
        int position;
    };

    const BufferPools* pools = nullptr;
    std::span<const SequenceStep> sequences;
    std::vector<int> first_rows;  // for each sequence
    std::vector<Row> rows;
    std::vector<Token> tokens;  // for each row

    [[nodiscard]] int size() const { return static_cast<int>(rows.size()); }

    void assign(std::span<const SequenceStep> steps) {
        sequences = steps;
        first_rows.clear();
        rows.clear();
        tokens.clear();
        for (const SequenceStep& step : steps) {
            const int sequence = static_cast<int>(first_rows.size());
            first_rows.push_back(size());
            for (int position = step.position; position < step.position + step.rows; ++position) {
                rows.push_back({sequence, position});
                tokens.push_back(token_at(step, position));
            }
        }
    }
};

// What a recurrent op sees of one sequence: a state, then replayed records, then new rows, numbered as one run of
// steps.
class Recurrence {
public:
    Recurrence(const Batch& batch, int sequence, RecurrentSlice slice)
        : pools_(*batch.pools),
          step_(batch.sequences[sequence]),
          first_row_(batch.first_rows[sequence]),
          slice_(slice) {}

    [[nodiscard]] int replayed() const { return static_cast<int>(step_.replay.size()); }
    [[nodiscard]] int steps() const { return replayed() + step_.rows; }
    [[nodiscard]] int first_logged() const { return steps() - static_cast<int>(step_.records.size()); }
    [[nodiscard]] int row(int step) const { return first_row_ + step - replayed(); }

    // The step's input: the record's floats from `offset` on, or its row of `rows`.
    [[nodiscard]] const float* input(int step, Rows rows, size_t offset = 0) const {
        return step < replayed() ? record(step_.replay[step]) + offset : rows[row(step)];
    }
    [[nodiscard]] float* log(int step) const { return record(step_.records[step - first_logged()]); }

    [[nodiscard]] const float* start() const { return state(step_.state); }
    [[nodiscard]] std::span<const StateSave> saves() const { return step_.saves; }
    [[nodiscard]] int steps_before(const StateSave& save) const { return save.position - step_.position + replayed(); }
    [[nodiscard]] float* state(BufferId id) const { return pools_.at(Pool::kState, id) + slice_.state; }

private:
    [[nodiscard]] float* record(BufferId id) const { return pools_.at(Pool::kRecord, id) + slice_.record; }

    const BufferPools& pools_;
    const SequenceStep& step_;
    int first_row_;
    RecurrentSlice slice_;
};

}  // namespace reprise::cpu
