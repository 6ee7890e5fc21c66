// The input and the loop of narrow_matmul.kernel, with INT8.
#include "backends/cuda/kernels/int8_step.inc"

SHARED StagedBand staged_bands[kWarps];

#if TOKENS == 1
SHARED uvec4 inputs[kMaxFusedCols / kStepCols * kStepPieces];

// Returns the row's factor.
FN float prepare_input(const MatmulParams& job, RowTile tile, Share& share) {
    return quantize_row(row_at(job.source, source_row(tile, 0), job.cols), job.norm, job.epsilon, job.cols,
                        [](int index, uint word) { (&inputs[0].x)[index] = word; });
}

template <class T>
FN T input_at(Share share, int token, int step, int index) {
    return reinterpret_cast<const T*>(inputs + step * kStepPieces)[index];
}
#else
FN float prepare_input(const MatmulParams& job, RowTile tile, Share& share) {
    share.inputs[0] = job.source;
    return 0.0f;
}

// Tokens past the tile's end repeat the last.
template <class T>
FN T input_at(Share share, int token, int step, int index) {
    int first = tile_sources[min(token, share.tokens - 1)] * pieces_in_row(share.cols) + step * kStepPieces;
    return *global_at<T>(offset_by(share.inputs[0], first, 16), index);
}
#endif

// Past the last group a thread reads that one again, and it meets zeros.
template <int kType>
FN void multiply(Share share, vec4 (&sums)[kColumnTiles]) {
    Planes planes[2];
    PackedGroup ahead[2];
    auto load = [&](int step) {
        int group = min(4 * step + MEMBER, share.cols / 32 - 1);
        uint rows = share.matrix_rows;
        if (TOKENS > 1 && has_two_scales(kType)) pin(rows);  // these leave no registers to keep the planes in
        UNROLL for (int r = 0; r < 2; ++r) {
            planes[r] = planes_of(share.matrices[r], kType, int(rows), share.cols);
            ahead[r] = load_group(planes[r], share.starts[r] + group);
        }
    };
    load(share.first_step);
    KEEP_ROLLED for (int step = share.first_step; step < share.end_step; ++step) {
        auto columns_in = [&](int tile) {
            return columns_of([&](int row, int index) { return input_at<uvec4>(share, 8 * tile + row, step, index); });
        };
        Columns columns = columns_in(0);  // from global memory, they need time to arrive
        Group upper = unpack_group(planes[0], ahead[0], 0);
        uvec4 mins = stage_groups(staged_bands[WARP], upper, unpack_group(planes[1], ahead[1], 0));
        if (step + 1 < share.end_step) load(step + 1);
        __syncwarp();
        UNROLL for (int tile = 0; tile < kColumnTiles; ++tile) {
            if (tile > 0 && share.tokens <= 8 * tile) break;
            if (tile > 0) {
                __syncwarp();  // so that the band is read again, and takes no registers meanwhile
                columns = columns_in(tile);
            }
            auto word = [&](int index) { return input_at<uint>(share, 8 * tile + TEAM, step, index); };
            if ((kType & kHasMin) != 0) sums[tile] = add_mins(has_two_scales(kType), mins, word, sums[tile]);
            UNROLL for (int pair = 0; pair < 2; ++pair) {
                sums[tile] = add_groups(has_two_scales(kType), pair, band_of(staged_bands[WARP]), columns, sums[tile]);
            }
        }
        __syncwarp();
    }
}
