#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/gpu/kernels/trimmed_head.h"
#include "backends/gpu/lowering.h"

namespace reprise::gpu {

// A part of the output head at about 4 bits, from which drafts are drawn. Its logits are spread over the whole
// vocabulary, so that each token meets the noise that it will meet when the draft is checked.
class TrimmedHead {
public:
    // Null if the program makes no drafts, or if its vocabulary is too small for this to pay.
    static std::unique_ptr<TrimmedHead> make(const Program& program, Device& device, int threads, StepLimits limits);
    static size_t bytes_for(const Program& program, StepLimits limits);

    TrimmedHead(const Matrix& head, Device& device, int threads, StepLimits limits);

    // The tokens that a sequence has lately used and this head lacks, to be scored too. Nothing if such tokens keep
    // coming, as in a language that the head does not suit: its drafts then need the whole head.
    std::optional<std::vector<Token>> extra_tokens(std::span<const Token> tokens);

    // In place of Lowering::add_logits(). The pass's `rows` are ExtraTokens.
    void lower(const LoadedProgram& model, Address pass, int bucket, std::vector<Launch>& launches) const;

private:
    int vocab_;
    Weights weights_;
    std::unique_ptr<Memory> logits_;
    std::vector<bool> listed_;  // by token, within extra_tokens()
};

}  // namespace reprise::gpu
