// What the sampler's two kernels share.
//
// A run's summary is its highest logit as an order, and relative to that logit: the sum of its weights, the best
// score of a draw among its tokens, and the token that has it.
#include "backends/gpu/kernels/sample.h"

LOADABLE(SampleInfo)
LOADABLE(TokenScore)

#define LARGEST uintBitsToFloat(0x7F7FFFFFu)
const uint kLowestOrder = 0x00800000u;  // of a finite float
const uint kHighestOrder = 0xFF7FFFFFu;

// An integer that compares as the float does. Both zeros are equal, and NaN counts as infinitely large.
FN uint order_of(float x) {
    uint bits = floatBitsToUint(x);
    if ((bits & 0x7FFFFFFFu) > 0x7F800000u) return kHighestOrder + 1u;
    return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

FN float from_order(uint order) { return uintBitsToFloat(order >= 0x80000000u ? order & 0x7FFFFFFFu : ~order); }

FN bool is_finite_order(uint order) { return order >= kLowestOrder && order <= kHighestOrder; }

// Neighbouring runs take neighbouring quads, so that a wave's loads are contiguous.
FN int quad_of(int run, int i) { return (run / kSpanRuns * kRunQuads + i) * kSpanRuns + run % kSpanRuns; }

// Logits 4 * quad and on, with -infinity past the vocabulary.
FN vec4 load_logits(Address row, int quad, int vocab) {
    int left = vocab - 4 * quad;
    vec4 x = vec4(-INFINITE);
    if (left > 0) x = load_vec4(row, quad);
    return vec4(x.x, left > 1 ? x.y : -INFINITE, left > 2 ? x.z : -INFINITE, left > 3 ? x.w : -INFINITE);
}

FN uint mix32(uint x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

// e^-gumbel(token) of sampling/noise.h. The Gumbel-max winner has the highest weight divided by this.
FN float noise_of(SampleInfo info, int token) {
    uint bits = mix32(mix32(uint(token) ^ info.noise_low) + info.noise_high);
    float u = (float(min(bits, ~bits)) + 0.5f) * 2.3283064365386963e-10f;
    if (bits >= 0x80000000u) return -log(u);
    // -ln(1 - u) is 2 atanh(u / (2 - u)), whose series keeps the precision that a logarithm near 1 would lose.
    float s = u / (2.0f - u);
    float sum = 0.0f;
    UNROLL for (int n = 13; n > 0; n -= 2) sum = fma(sum, s * s, 2.0f / float(n));
    return sum * s;
}

FN Address summaries_of(SampleParams params, int row, int set) {
    return offset_by(params.summaries, 2 * row + set, 16 * params.runs);
}

// Whether the model's own logits get summaries apart from those to choose from.
FN bool has_own_summaries(SampleInfo info) { return info.edits != 0 || info.top_logprobs >= 0 || info.given >= 0; }
