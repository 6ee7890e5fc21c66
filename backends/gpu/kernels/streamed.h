// The parameters of the kernel that multiplies the CPU's panels.
#ifndef REPRISE_GPU_STREAMED_H
#define REPRISE_GPU_STREAMED_H

#include "backends/gpu/kernels/step.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

// A workgroup multiplies this many rows of input by as many of weights.
const int kStreamedTile = 64;

// A chunk holds a StreamedJob, a type's 16 levels as uints, its codebook's entries, panels, and then StreamedTile[].
const int kChunkLevelsAt = 64;
const int kChunkEntriesAt = 128;
const int kChunkPanelsAt = 128 + 4096;

struct StreamedJob {
    Address inputs;   // records, as cpu/input_format.h describes them
    Address results;  // as in cpu::BulkProduct
    Address tiles;
    int tile_count;
    int cols;
    int panel_bytes;
    int seats;
};

struct StreamedTile {
    int panels_at;    // in the chunk
    int first_panel;  // of its expert
    int outputs;      // whole panels
    int first_seat;
    int rows;
    int unused;
};

const int kStreamedHasMin = 1;
const int kStreamedHasLevels = 2;
const int kStreamedNibbleScales = 4;
const int kStreamedHidesScale = 8;
const int kStreamedExponentScale = 16;
const int kStreamedSumsIntegers = 32;
const int kStreamedBrainFloat = 64;
const int kStreamedBrainInputs = 128;

// But for the chunk, a cpu::PanelLayout and the cpu::TileTraits of its type. Floats have blocks of one.
struct StreamedParams {
    Address chunk;
    int flags;
    int panel_rows;
    int record_bytes;
    int input_sums_at;
    int input_scales_at;
    int block;
    int group;
    int bits;
    int offset;
    int block_bytes;
    int scales_at;
    int mins_at;
    int shared_signs_at;
    int planes_at;
    int planes;
    int spans_at;
    int span_bytes;
    int index_words;  // of a span; 0 without a codebook
    int sign_columns;
    float scale_unit;
    // With smaller factors than these, but for zeros, a sum could be subnormal.
    float least_weight;
    float least_input;
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
