// What the host tells the kernel that spreads a trimmed head's logits over the vocabulary.
#ifndef REPRISE_GPU_TRIMMED_HEAD_H
#define REPRISE_GPU_TRIMMED_HEAD_H

#include "backends/gpu/kernels/step.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

// A trimmed head has the rows of the lowest ids, which BPE gives to the commonest tokens, and then those of the
// highest, where the added tokens are.
const int kCommonTokens = 62976;
const int kAddedTokens = 1024;

const int kSpreadTokens = 1024;  // for one workgroup

struct SpreadParams {
    Address pass;     // its `rows` are ExtraTokens
    Address inputs;   // f32 [row][cols]
    Address trimmed;  // f32 [row][kCommonTokens + kAddedTokens]
    Address logits;   // f32 [row][stride]
    Address head;     // the whole one
    int format;
    int vocab;
    int cols;
    int stride;
};

// Distinct tokens that the trimmed head lacks, and that a row scores too.
struct ExtraTokens {
    Address tokens;  // int[count]
    int count;
    int unused;
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
