// What the host tells the sampler's kernels, and what they answer.
#ifndef REPRISE_GPU_SAMPLE_H
#define REPRISE_GPU_SAMPLE_H

#include "backends/gpu/kernels/step.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

// The first kernel gives each span of logits a workgroup. What one of its threads sees is a run, and gets a summary.
const int kSpanRuns = 64;
const int kRunQuads = 16;
const int kSpanLogits = 4 * kRunQuads * kSpanRuns;

// A word of history is a token, with its count in the reply above it. Larger counts take several words.
const int kTokenBits = 20;

struct SampleParams {
    Address pass;
    Address logits;
    Address edited;     // laid out as `logits`: rows after penalties and bias, if their own logits are still needed
    Address summaries;  // uvec4 [row][the model's own logits, those to choose from][run]
    int vocab;
    int stride;
    int runs;
    int unused;
};

struct SampleInfo {
    Address result;     // SampleResult, and then TokenScore[top_count]
    Address token_out;  // or 0
    Address mask;       // or 0
    Address history;    // uint[history_count]
    Address latest;     // int[latest_count]: tokens that `history` lacks; the first latest_in_prompt are no reply
    Address biases;     // TokenScore[bias_count], of distinct tokens
    int history_count;
    int latest_count;
    int latest_in_prompt;
    int bias_count;
    int edits;         // whether anything above changes a logit
    int given;         // or -1
    int top_logprobs;  // -1 for no log-probabilities at all
    int top_k;         // or 0
    float sharpness;   // 1 / temperature, or 0 for the best token
    float top_p;
    float reach;  // min-p: how far below the best logit a token may lie
    float repetition_penalty;
    float presence_penalty;
    float frequency_penalty;
    uint noise_low;
    uint noise_high;
};

struct TokenScore {
    int token;
    float value;
};

struct SampleResult {
    int token;
    float logprob;
    int failed;
    int top_count;
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
