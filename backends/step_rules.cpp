#include "backends/step_rules.h"

#include <algorithm>
#include <stdexcept>

namespace reprise {

void refuse_size(const std::string& what, int size, const std::string& fault) {
    throw std::runtime_error("unsupported model: " + what + " is " + std::to_string(size) + ", which is " + fault);
}

void check_shapes(const Program& program) {
    const auto check = [](int size, const std::string& what, int multiple = 16) {
        if (size % multiple != 0) refuse_size(what, size, "not a multiple of " + std::to_string(multiple));
    };
    for (const Matrix& matrix : program.matrices) check(matrix.cols, "the row length of " + matrix.name);
    check(program.attention.head_size, "the attention head size");
    for (const Op& op : program.ops) {
        if (const auto* delta = std::get_if<DeltaRuleOp>(&op)) {
            check(delta->shape.key_size, "the DeltaNet key size");
            check(delta->shape.value_size, "the DeltaNet value size");
        } else if (const auto* wkv = std::get_if<Wkv7Op>(&op)) {
            check(wkv->head_size, "the RWKV head size");
        } else if (const auto* experts = std::get_if<ExpertsOp>(&op)) {
            check(program.matrices[experts->down].cols, "an expert's width", 32);
            check(program.value_widths[experts->out], "the width of a model with experts", 32);
        }
    }
}

size_t independent_matmuls(std::span<const Op> ops) {
    const auto disturbs = [](const MatmulOp& writer, const MatmulOp& other) {
        return std::ranges::any_of(writer.projections, [&](const Projection& written) {
            return written.out == other.in || std::ranges::count(other.projections, written.out, &Projection::out) > 0;
        });
    };
    size_t count = 0;
    for (; count < ops.size(); ++count) {
        const auto* next = std::get_if<MatmulOp>(&ops[count]);
        const auto conflicts = [&](const Op& op) {
            return disturbs(std::get<MatmulOp>(op), *next) || disturbs(*next, std::get<MatmulOp>(op));
        };
        if (next == nullptr || std::ranges::any_of(ops.first(count), conflicts)) break;
    }
    return count;
}

int drop_after_wrong_draft(std::span<const Token> tokens, std::vector<TokenChoice>& choices) {
    tokens = tokens.last(choices.size());
    for (size_t i = 1; i < choices.size(); ++i) {
        if (tokens[i] != choices[i - 1].token) choices.resize(i);
    }
    return static_cast<int>(tokens.size() - choices.size());
}

}  // namespace reprise
