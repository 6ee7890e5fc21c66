#pragma once

#include <optional>
#include <span>

#include "backends/backend.h"
#include "backends/ops.h"

// The parts of the step contract that are the same on every device.
namespace reprise {

// Throws, naming the size, unless the program's vectors are whole multiples of 16 floats.
void check_shapes(const Program& program);

// Throws the error for a size that kernels cannot take, such as one that is "more than 256".
[[noreturn]] void refuse_size(const std::string& what, int size, const std::string& fault);

// How many ops from the first on are matmuls that may run at once: none writes what another reads or writes.
size_t independent_matmuls(std::span<const Op> ops);

// Tokens that are still to be sampled read as 0.
inline Token token_at(const SequenceStep& step, int position) {
    return static_cast<size_t>(position) < step.tokens.size() ? step.tokens[position] : 0;
}

// The token that follows a row, while that is part of the prompt.
inline std::optional<Token> given_after(const SequenceStep& step, int row) {
    const int next = step.position + row + 1;
    return next < step.prompt_length ? std::optional(step.tokens[next]) : std::nullopt;
}

// Ends the choices with the first that differs from the next row's token. `tokens` ends with the sequence's last row.
// Returns how many were dropped. Their rows count for nothing, even if their numbers are not finite.
int drop_after_wrong_draft(std::span<const Token> tokens, std::vector<TokenChoice>& choices);

}  // namespace reprise
