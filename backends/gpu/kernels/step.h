// What the host tells the kernels about a step. Like every header in this folder, it is C++, CUDA and GLSL at once:
// structs hold only scalars, addresses first, and are a multiple of 8 bytes long.
#ifndef REPRISE_GPU_STEP_H
#define REPRISE_GPU_STEP_H

#ifdef __cplusplus
#include <cstdint>
namespace reprise::gpu {
using Address = uint64_t;
using uint = uint32_t;
#endif

// A step is a few passes: copies, each depth of drafts, the trunk, and each tile of logits. A pass's launches are
// recorded once for a bucket, a power of two that bounds its rows. All that changes from step to step they read here.
struct Pass {
    Address rows;       // RowInfo[row_count]
    Address sequences;  // SequenceInfo[sequence_count]
    Address copies;     // CopyInfo[copy_count], made first
    Address samples;    // what Sampler::describe() returned for the rows
    Address failures;   // int[row_count] in host memory, set for rows that are not finite
    Address spans;      // Span[span_count]
    Address merges;     // Merge[merge_count]
    int span_count;
    int merge_count;
    int row_count;
    int sequence_count;
    int copy_count;
    int unused;
};

// The rows of a sequence are neighbours, in order of position.
struct RowInfo {
    Address token;  // int
    // Address[]. A layer's slice of a page holds, for each KV head, keys and then values, as f16 [token][dimension].
    // Positions that are not yet written may hold anything, NaN included.
    Address pages;
    Address vector;  // f32, in place of the token's embedding; or 0
    int position;
    int rope_position;
    int sequence;
    int unused;
};

// A recurrence takes `replayed` steps from records and then `rows` steps from rows, and logs its last `logged`.
struct SequenceInfo {
    Address state;    // 0 stands for zeros
    Address replay;   // Address[replayed]
    Address records;  // Address[logged]
    Address saves;    // SaveInfo[save_count]
    int first_row;
    int rows;
    int replayed;
    int logged;
    int save_count;
    int first_step;  // among prepared steps, after those of the sequences before it
};

// What one workgroup of attention takes: neighbouring rows of a sequence, and a run of the segments of their context.
struct Span {
    Address pages;
    int position;  // of the first row
    int first_row;
    int rows;
    int first_segment;
    int end_segment;
    int first_part;  // where the first row's sum is left, and the others' after it; -1 if it has all the segments
};

// A row whose context several spans share.
struct Merge {
    int row;
    int position;
    int first_part;
    int part_stride;
    int parts;
    int unused;
};

struct SaveInfo {
    Address state;
    int steps;  // taken before it is written
    int unused;
};

struct CopyInfo {
    Address from;  // 0 stands for zeros
    Address to;
    int vectors;  // of 16 bytes; 0 copies one token
    int unused;
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
