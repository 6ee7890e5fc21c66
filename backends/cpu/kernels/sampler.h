#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "backends/cpu/workers.h"
#include "sampling/params.h"

namespace reprise::cpu {

// One row of logits, and what to make of it.
struct SampleRow {
    float* logits = nullptr;  // padded to whole vectors; the padding is overwritten
    int vocab = 0;
    const SamplingParams* params = nullptr;
    // All tokens before the one to choose, in two pieces.
    std::span<const Token> earlier;
    std::span<const Token> latest;
    int prompt_length = 0;
    const uint32_t* mask = nullptr;
    std::optional<Token> given;  // score this token instead of drawing one
    bool logprobs = false;
};

ScratchBytes sampler_scratch(int vocab);

// False if a logit is NaN or infinitely large, or if no token is allowed. Selects, and never sorts the vocabulary.
bool sample(const SampleRow& row, Scratch scratch, TokenChoice& choice);

}  // namespace reprise::cpu
