#pragma once

#include <vector>

#include "backends/program.h"

namespace reprise::cpu {

// A trunk in another order, with the same results: the work on which no state, record or page depends comes last.
// Only a row whose hidden vector is used needs that tail.
struct Tail {
    size_t first = 0;           // the trunk's ops before this one are as they were, and the rest are in these two lists
    std::vector<Op> every_row;  // these come next
    std::vector<Op> ops;        // the tail itself
    std::vector<ValueId> inputs;  // what the other ops leave for the tail, or for the output head

    explicit Tail(const Program& program);
};

}  // namespace reprise::cpu
