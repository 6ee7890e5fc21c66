// The arithmetic of quantised products on int8 tensor cores, for one step of a band of 16 rows of weights.
//
// The codes of a group meet those of the input in an exact dot product, which is then scaled by both sides' scales. A
// step first adds its mins times the sums of the inputs, and then its four groups in order.
#include "backends/cuda/kernels/int8_inputs.inc"

FN bool has_two_scales(int format) { return (format & kTwoScales) != 0 || (format & kBitsMask) == 6; }

// A thread unpacks whole groups, but a dot product needs a quarter of its group from each thread of a team. So they
// trade through shared memory. Pairs are of rows g and g + 8.
struct StagedBand {
    uvec4 codes[4][32];  // [group][lane], shuffled so that writes spread over the banks
    vec4 scales[32];     // [team][group]: a pair for the first 16 columns, and a pair for the last
};

// Stages the thread's group of two rows. Returns a pair of mins, and a pair of what the last 16 columns add to them.
FN uvec4 stage_groups(StagedBand& staged, Group upper, Group lower) {
    UNROLL for (int t = 0; t < 4; ++t) {
        staged.codes[MEMBER][LANE ^ t] = uvec4(upper.first[t], lower.first[t], upper.second[t], lower.second[t]);
    }
    staged.scales[LANE] = vec4(upper.first_scale, lower.first_scale, upper.second_scale, lower.second_scale);
    return uvec4(nearest_tf32(upper.first_min), nearest_tf32(lower.first_min),
                 nearest_tf32(upper.second_min - upper.first_min), nearest_tf32(lower.second_min - lower.first_min));
}

// A band as a thread's operands.
struct Band {
    uvec4 codes[4];
    vec4 scales[4];
};

FN Band band_of(const StagedBand& staged) {
    Band band;
    UNROLL for (int group = 0; group < 4; ++group) {
        band.codes[group] = staged.codes[group][LANE ^ group];
        band.scales[group] = staged.scales[4 * TEAM + group];
    }
    return band;
}

// Eight rows of input as a thread's operands: the codes of row g, and the scales of rows 2t and 2t + 1.
struct Columns {
    uvec4 codes[2];
    vec4 scales[2];
};

// `piece(row, index)` gives a piece of the step.
template <class Piece>
FN Columns columns_of(Piece piece) {
    Columns columns;
    UNROLL for (int i = 0; i < 2; ++i) {
        columns.codes[i] = piece(TEAM, 2 * MEMBER + i);
        columns.scales[i] = as_floats(piece(2 * MEMBER + i, kScalesPiece));
    }
    return columns;
}

// `word(index)` gives a word of the step of row g.
template <class Word>
FN vec4 add_mins(bool two_scales, uvec4 mins, Word word, vec4 sums) {
    sums = mma_tf32(mins.x, mins.y, word(4 * kSumsPiece + MEMBER), sums);
    return two_scales ? mma_tf32(mins.z, mins.w, word(4 * kSumsPiece + 4 + MEMBER), sums) : sums;
}

// Adds the first or the second pair of groups.
//
// Dots start from the bits of kOrigin, so they need no conversion: as floats they are kOrigin + dot. Scales have few
// enough bits for kOrigin * scale to be exact, so one fma drops the origin and scales the dot.
//
// With `two_scales`, the whole dot takes the second scale, and the first half's takes the difference. That rounds by
// less than one unit of the dot, and so by less than the input's own rounding.
FN vec4 add_groups(bool two_scales, int pair, Band band, Columns columns, vec4 sums) {
    const float kOrigin = 12582912.0f;
    uvec4 origin = uvec4(floatBitsToUint(kOrigin));
    UNROLL for (int group = 2 * pair; group < 2 * pair + 2; ++group) {
        uvec4 a = band.codes[group];
        uint b0 = columns.codes[group / 2][group % 2 * 2];
        uint b1 = columns.codes[group / 2][group % 2 * 2 + 1];
        vec4 scales = band.scales[group];
        vec4 first = vec4(scales.x, scales.x, scales.y, scales.y);
        vec4 scaled = first * -kOrigin;
        if (two_scales) {
            vec4 second = vec4(scales.z, scales.z, scales.w, scales.w);
            uvec4 dots = mma_16_bytes(a.x, a.y, b0, origin);
            scaled = fma(as_floats(dots), first - second, scaled);
            scaled = fma(as_floats(mma_16_bytes(a.z, a.w, b1, dots)), second, scaled);
        } else {
            scaled = fma(as_floats(mma_32_bytes(a, b0, b1, origin)), first, scaled);
        }
        float left = columns.scales[0][group];
        float right = columns.scales[1][group];
        sums = fma(scaled, vec4(left, right, left, right), sums);
    }
    return sums;
}
