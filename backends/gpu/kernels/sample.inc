// What the sampler's two kernels share.
//
// A run's summary is its highest logit as an order, and relative to that logit: the sum of its weights, the best
// score of a draw among those of its tokens that could win the row, and the token that has it.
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
FN int quad_of(int run, int i) {
    int place = run & (kSpanRuns - 1);
    return (run - place) * kRunQuads + i * kSpanRuns + place;
}

// A bit for each of the quad's tokens.
FN uint allowed_in(Address mask, int quad) { return load_uint(mask, quad >> 3) >> (quad & 7) * 4 & 15u; }

FN int lowest_bit(uint bits) { return int(floatBitsToUint(float(bits & (0u - bits))) >> 23) - 127; }

FN uint mix32(uint x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

FN uint noise_bits(SampleInfo info, int token) { return mix32(mix32(uint(token) ^ info.noise_low) + info.noise_high); }

// e^-gumbel(token) of sampling/noise.h. The Gumbel-max winner has the highest weight divided by this.
FN float noise_of(SampleInfo info, int token) {
    uint bits = noise_bits(info, token);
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
FN bool has_own_summaries(SampleInfo info) { return info.top_logprobs >= 0 || info.given >= 0; }

// Penalties and bias are written over the few logits that they change, unless log-probabilities need those. A mask
// changes most logits, so it is not written: whoever reads them applies it.
FN bool edits_a_copy(SampleInfo info) {
    return info.edits != 0 && info.top_logprobs >= 0 && info.history_count + info.latest_count + info.bias_count > 0;
}

FN Address edited_logits(SampleParams params, SampleInfo info, int row) {
    return offset_by(edits_a_copy(info) ? params.edited : params.logits, row, 4 * params.stride);
}
