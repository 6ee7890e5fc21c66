#include "backends/step_rules.h"

#include <stdexcept>

namespace reprise {

void refuse_size(const std::string& what, int size, const std::string& fault) {
    throw std::runtime_error("unsupported model: " + what + " is " + std::to_string(size) + ", which is " + fault);
}

void check_shapes(const Program& program) {
    const auto check = [](int size, const std::string& what) {
        if (size % 16 != 0) refuse_size(what, size, "not a multiple of 16");
    };
    for (const Matrix& matrix : program.matrices) check(matrix.cols, "the row length of " + matrix.name);
    check(program.attention.head_size, "the attention head size");
    for (const Op& op : program.ops) {
        if (const auto* delta = std::get_if<DeltaRuleOp>(&op)) {
            check(delta->shape.key_size, "the DeltaNet key size");
            check(delta->shape.value_size, "the DeltaNet value size");
        }
    }
}

void drop_after_wrong_draft(std::span<const Token> tokens, std::vector<TokenChoice>& choices) {
    tokens = tokens.last(choices.size());
    for (size_t i = 1; i < tokens.size(); ++i) {
        if (tokens[i] != choices[i - 1].token) return choices.resize(i);
    }
}

}  // namespace reprise
