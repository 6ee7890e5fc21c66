#pragma once

#include <span>
#include <vector>

#include "backends/ops.h"

namespace reprise::test {

// As an `input_block`: inputs are rounded in the blocks of the weights that they meet.
inline constexpr int kWeightsBlock = 0;

// The slow twin of every op: a whole sequence at once, in double precision, with no state, log or pages.
// Returns the log-probabilities that follow each token. With an `input_block`, quantised weights meet rounded inputs.
std::vector<std::vector<double>> plain_logprobs(const Program& program, std::span<const Token> tokens,
                                                int input_block = 1);

}  // namespace reprise::test
