// RWKV-7's recurrence, over CHUNK steps in shared memory, for heads of up to HEAD channels.

#define QUADS (HEAD / 4)
#include "backends/gpu/kernels/scan.inc"

SHARED vec4 vectors[CHUNK][kWkvVectors][QUADS];  // padded with zeros, so that the recurrence needs no tests

// Returns this thread's part of the output of each of its rows.
FN vec2 advance_rows(INOUT(Scan) scan, int s) {
    vec4 sums[HELD];
    UNROLL for (int v = 0; v < HELD; ++v) sums[v] = vec4(0.0f);
    UNROLL for (int i = 0; i < OWN_QUADS; ++i) {
        vec4 removal = vectors[s][kWkvRemoval][4 * i + PART];
        UNROLL for (int v = 0; v < HELD; ++v) sums[v] = fma(scan.cells[v][i], removal, sums[v]);
    }
    vec4 four = vectors[s][kWkvValue][scan.value / 4];
    vec2 pair = (scan.value & 2) == 0 ? vec2(four.x, four.y) : vec2(four.z, four.w);
    if (HELD == 1 && (scan.value & 1) != 0) pair.x = pair.y;
    float recalled[HELD];
    UNROLL for (int v = 0; v < HELD; ++v) {
        recalled[v] = -sum_of_parts(sum_of(sums[v]));
        sums[v] = vec4(0.0f);
    }
    UNROLL for (int i = 0; i < OWN_QUADS; ++i) {
        vec4 decay = vectors[s][kWkvDecay][4 * i + PART];
        vec4 erasure = vectors[s][kWkvErasure][4 * i + PART];
        vec4 key = vectors[s][kWkvKey][4 * i + PART];
        vec4 receptance = vectors[s][kWkvReceptance][4 * i + PART];
        UNROLL for (int v = 0; v < HELD; ++v) {
            scan.cells[v][i] = fma(vec4(recalled[v]), erasure, fma(vec4(pair[v]), key, scan.cells[v][i] * decay));
            sums[v] = fma(scan.cells[v][i], receptance, sums[v]);
        }
    }
    return vec2(sum_of(sums[0]), sum_of(sums[HELD - 1]));
}

FN Scan start_head(Wkv7Params op, SequenceInfo sequence, int head, int first_row) {
    return start_scan(op.history, sequence, head * op.head_size * op.head_size, op.head_size, op.head_size, first_row);
}
