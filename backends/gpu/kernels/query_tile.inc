// Attention on matrix units, for heads of HEAD dimensions: what a workgroup of 256 threads knows of its span. It has
// one KV head, and all of that head's queries in the span's rows. attend_spans.inc says how this is used.
#include "backends/gpu/kernels/attention.inc"
#include "backends/gpu/kernels/byte_halves.inc"
#include "backends/gpu/kernels/q8.inc"

struct QueryTile {
    int queries;
    int position;  // of the first
    int first;     // the positions that any query sees
    int last;
    bool follows;  // the segment is not the span's first
    bool ends;     // it is the last of the rows' contexts, and no other span shares them
};

// A row of f32 scores for each query, with a gap that spares the banks. Its f16 weights then take their place.
const int kScoreLine = kPagePositions / 4 + 1;
SHARED uvec4 page_scores[kTileQueries * kScoreLine];
SHARED float fades[kTileQueries];  // of the sums of earlier pages

// Where the weights of positions 16 * run to 16 * run + 15 begin in a row.
FN int weights_spot(int run) { return 4 * run + (run & 2); }

// Bit i says whether position start + i lies from `first` to `last`.
FN uint seen_of_run(int start, int first, int last) {
    return (1u << max(min(last + 1 - start, 16), 0)) - 1u & ~0u << max(min(first - start, 16), 0);
}

SHARED int query_lines[kTileQueries];  // row * heads + head
SHARED int query_positions[kTileQueries];
SHARED Address query_totals[kTileQueries];  // where the sums of earlier segments lie
SHARED vec4 query_scales[kTileQueries];     // the top and mass of earlier segments, and of this one

#ifdef Q8
#define PLANE_BYTES q8_plane_bytes(HEAD)
FN uvec2 halves_of_codes(uint codes, float scale) {
    return halves_of_bytes(codes, 128u, both_halves(scale), both_halves(-0.0f));
}
FN vec4 in_order(vec4 sums) { return vec4(sums.x, sums.z, sums.y, sums.w); }  // undoes that function's order
#else
#define PLANE_BYTES (2 * kPagePositions * HEAD)
FN vec4 in_order(vec4 sums) { return sums; }
#endif

FN Address values_of(Address keys) { return offset_by(keys, 1, PLANE_BYTES); }

// What leave_quad() needs from memory. Loading is apart so that loads can run ahead.
struct EarlierQuad {
    vec4 sum;
    vec4 gate;
};

FN EarlierQuad load_earlier(AttendParams op, QueryTile tile, int query, int quad) {
    EarlierQuad earlier;
    earlier.sum = earlier.gate = vec4(0.0f);
    if (query < tile.queries && tile.follows) earlier.sum = load_vec4(query_totals[query], quad);
    if (query < tile.queries && tile.ends) earlier.gate = load_gate(op, query_lines[query], quad);
    return earlier;
}

// Takes four dimensions of a segment's sums. A thread must be given the same ones in every segment.
FN void leave_quad(AttendParams op, QueryTile tile, int query, int quad, EarlierQuad earlier, vec4 sums) {
    if (query >= tile.queries) return;
    vec4 scales = query_scales[query];
    Mixture total = mixture_of(in_order(sums), scales.z, scales.w);
    if (tile.follows) total = merged(mixture_of(earlier.sum, scales.x, scales.y), total);
    if (tile.ends) {
        write_gated(op, query_lines[query], quad, earlier.gate, attended(op, query_positions[query], total));
    } else {
        store_vec4(query_totals[query], quad, total.sum);
    }
}
