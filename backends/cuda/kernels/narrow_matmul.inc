// A warp's product of TOKENS rows or fewer with a band: 16 neighbouring rows of weights, or the same 8 rows of a matrix
// and of its gate. In each step a thread takes one group of 32 columns from two of them.
#define LOWBIT
#include "backends/gpu/kernels/dialect.inc"
#include "backends/gpu/kernels/maths.inc"
#include "backends/gpu/kernels/weights.inc"
#include "backends/gpu/kernels/halves.inc"
#include "backends/gpu/kernels/weight_halves.inc"
#include "backends/cuda/kernels/mma.inc"
#include "backends/cuda/kernels/segments.inc"
#include "backends/cuda/kernels/prefetch.inc"
#define TILE_ROWS TOKENS
#include "backends/gpu/kernels/tile.inc"

const int kWarps = 8;
const int kColumnTiles = (TOKENS + 7) / 8;

#if TOKENS == 1 && !defined(INT8)
SHARED uvec4 inputs[INPUT_HALVES / 8];
#endif

// What a thread multiplies. Groups are counted from the start of a row.
struct Share {
    Address matrices[2];
    int format;
    int matrix_rows;
    int cols;
    int starts[2];  // the index of each row's first group
    int first_step;
    int end_step;
    int tokens;
    int first_input;               // of the one row, in shared memory
    Address inputs[kColumnTiles];  // the rows of its columns of B. Those past the tile's end repeat the last.
};

#ifdef INT8
#include "backends/cuda/kernels/int8_narrow.inc"
#else
FN uvec4 input_at(Share share, int tile, int step, int part) {
#if TOKENS == 1
    return inputs[share.first_input + 16 * step + 4 * part + MEMBER];
#else
    return load_uvec4(offset_by(share.inputs[tile], 16 * step + MEMBER, 16), 4 * part);
#endif
}

template <int kType>
FN void multiply(Share share, vec4 (&sums)[kColumnTiles]) {
    // Steps whose weights are on their way. Floats and tables of levels leave no registers for a second.
    const int kAhead = (kType & kBitsMask) > 8 || (kType & kHasLevels) != 0 ? 1 : 2;
    Planes planes[2];
    UNROLL for (int r = 0; r < 2; ++r) {
        planes[r] = planes_for(kType, share.matrices[r], share.format, share.matrix_rows, share.cols);
    }
    // Past the last group a thread keeps the weights that it has, and they meet zeros.
    int end_group = min(4 * share.end_step, share.cols / 32) - MEMBER;
    RawWeights ahead[kAhead][2];
    auto load = [&](int slot, int r, int step) {
        bool there = (kType & kHasBlocks) != 0 ? step < share.end_step : 4 * step < end_group;  // blocks fill steps
        if (there) ahead[slot][r] = load_weights(kType, planes[r], share.starts[r] + MEMBER + 4 * step);
    };
    UNROLL for (int i = 0; i < 2 * kAhead; ++i) {
        ahead[i / 2][i % 2] = no_weights();
        load(i / 2, i % 2, share.first_step + i / 2);
    }
    KEEP_ROLLED for (int first = share.first_step; first < share.end_step; first += kAhead) {
        UNROLL for (int slot = 0; slot < kAhead; ++slot) {
            int step = first + slot;
            if (step >= share.end_step) break;
            uvec4 columns[4];  // from global memory, they need time to arrive
            UNROLL for (int part = 0; part < 4 && TOKENS > 1; ++part) columns[part] = input_at(share, 0, step, part);
            Unpacked weights[2];
            UNROLL for (int r = 0; r < 2; ++r) {
                weights[r] = unpack_weights(kType, planes[r], ahead[slot][r], share.starts[r] + MEMBER);
            }
            UNROLL for (int tile = 0; tile < kColumnTiles; ++tile) {
                if (tile > 0 && share.tokens <= 8 * tile) break;
                UNROLL for (int part = 0; part < 4; ++part) {
                    uvec4 column = TOKENS > 1 && tile == 0 ? columns[part] : input_at(share, tile, step, part);
                    sums[tile] = mma_eight(eight_of(kType, weights[0], part), eight_of(kType, weights[1], part), column,
                                           sums[tile]);
                }
            }
            UNROLL for (int r = 0; r < 2; ++r) load(slot, r, step + kAhead);
        }
    }
}
#endif

// All the steps, for one row.
FN Share share_of(Block block, int cols, int first_row, int expert, int experts) {
    int rows = block.product.rows;
    Share share{{block.product.weights, block.gate}, block.product.format & kTypeMask, experts * rows, cols};
    UNROLL for (int r = 0; r < 2; ++r) {
        share.starts[r] = (expert * rows + min(first_row + TEAM + (block.gated ? 0 : 8 * r), rows - 1)) * (cols / 32);
    }
    share.end_step = first_row < rows ? padded(cols) / kStepCols : 0;
    share.tokens = 1;
    return share;
}

FN void prefetch_share(Share share) {
    int first = 4 * share.first_step;
    UNROLL for (int r = 0; r < 2; ++r) {
        prefetch_row(planes_of(share.matrices[r], share.format, share.matrix_rows, share.cols), share.starts[r] + first,
                     min(4 * share.end_step, share.cols / 32) - first);
    }
}

#if TOKENS == 1 && !defined(INT8)
// The whole workgroup rounds one row, which is there after a barrier. Returns its factor.
FN float round_input(Address values, Address norm, float epsilon, int cols) {
    InputRow input = measure_row(values, norm, epsilon, cols);
    for (int eight = THREAD; eight < padded(cols) / 8; eight += 32 * kWarps) {
        inputs[by_eights(eight)] = rounded_eight(input, eight);
    }
    return input.factor;
}
#endif

FN void multiply_share(Share share, vec4 (&sums)[kColumnTiles]) {
    UNROLL for (int i = 0; i < kColumnTiles; ++i) sums[i] = vec4(0.0f);
#define MULTIPLY_AS(type) \
    case type: multiply<type>(share, sums); break;
#ifdef INT8
    switch (share.format) { EACH_QUANTIZED_FORMAT(MULTIPLY_AS) }
#else
    switch (share.format) { EACH_FORMAT(MULTIPLY_AS) }
#endif
}
