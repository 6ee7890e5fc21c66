// Attention's products on cooperative matrices, as attend_spans.inc asks for them. Keys and values pass through shared
// memory in slabs of 64 dimensions, and a page of them is on its way while the one before is multiplied.
//
// A slab's product is 64 queries by 64 positions, or by 64 dimensions. A wave takes a column of its matrices, and every
// few of that column's rows, so that even a few queries keep several waves busy.
#include "backends/vulkan/kernels/cooperative.glsl"
#include "backends/gpu/kernels/maths.inc"
#include "backends/gpu/kernels/params.h"
#include "backends/gpu/kernels/query_tile.inc"

const int kSlabs = HEAD / 64;
// Mesa does not unroll long loops, and would then choose among registers at run time.
#define EACH_SLAB(statement)                             \
    { const int index = 0; statement; }                  \
    if (kSlabs > 1) { const int index = 1 % kSlabs; statement; } \
    if (kSlabs > 2) { const int index = 2 % kSlabs; statement; } \
    if (kSlabs > 3) { const int index = 3 % kSlabs; statement; }
const int kSlabLine = 9;  // the gap spares the banks
shared uvec4 slab[kPagePositions * kSlabLine];

const int kAcross = 64 / N;
const int kOwn = kTileQueries / M * kAcross / kWaves;
SUMS sums[kSlabs][kOwn];

int wave_column() { return WAVE % kAcross * N; }
int wave_query(int i) { return (WAVE + i * kWaves) / kAcross * M; }

// A thread moves eight dimensions of two positions, or of two queries. With Q8, a piece is codes and then a scale.
struct Held {
    uvec4 pieces[kSlabs][2];
};

int own_line(int i) { return THREAD / 8 + 32 * i; }

// A load in a branch would be waited for at once. So past the last position, that one is read again.
void load_slab(QueryTile tile, int page, Address plane, int index, inout Held held) {
    UNROLL for (int i = 0; i < 2; ++i) {
        int line = max(min(own_line(i), tile.last - page * kPagePositions), 0);
        int eight = line * (HEAD / 8) + 8 * index + THREAD % 8;
#ifdef Q8
        held.pieces[index][i] = uvec4(load_uvec2(plane, eight), load_uint(q8_scales(plane, HEAD), line), 0u);
#else
        held.pieces[index][i] = load_uvec4(plane, eight);
#endif
    }
}

// Zeros stand in for positions before the first, which may hold anything. Those after the last are never summed.
void stage_slab(QueryTile tile, int page, Held held, int index) {
    UNROLL for (int i = 0; i < 2; ++i) {
        uvec4 piece = held.pieces[index][i];
#ifdef Q8
        piece = uvec4(halves_of_codes(piece.x, uintBitsToFloat(piece.z)), halves_of_codes(piece.y, uintBitsToFloat(piece.z)));
#endif
        slab[own_line(i) * kSlabLine + THREAD % 8] = page * kPagePositions + own_line(i) < tile.first ? uvec4(0u) : piece;
    }
}

uvec4[2] load_queries(AttendParams op, QueryTile tile, int index) {
    uvec4 pieces[2];
    UNROLL for (int i = 0; i < 2; ++i) {
        pieces[i] = load_uvec4(row_at(op.queries, query_lines[own_line(i)], HEAD), 8 * index + THREAD % 8);
    }
    return pieces;
}

void begin_span(AttendParams op, QueryTile tile, int page, Address keys, inout Held held) {
    UNROLL for (int index = 0; index < kSlabs; ++index) load_slab(tile, page, keys, index, held);
}

void clear_sums(inout Held held) {
    UNROLL for (int index = 0; index < kSlabs; ++index) {
        UNROLL for (int i = 0; i < kOwn; ++i) sums[index][i] = SUMS(0.0f);
    }
}

SUMS scores[kOwn];
uvec4 next_queries[2];

// There is no room to keep the queries, so their slabs pass through page_scores.
void score_slab(AttendParams op, QueryTile tile, int page, Address keys, int index, inout Held held) {
    barrier();
    stage_slab(tile, page, held, index);
    UNROLL for (int i = 0; i < 2; ++i) page_scores[own_line(i) * kScoreLine + THREAD % 8] = next_queries[i];
    if (index + 1 < kSlabs) next_queries = load_queries(op, tile, index + 1);
    load_slab(tile, page, values_of(keys), index, held);
    barrier();
    KEEP_ROLLED for (int eight = 0; eight < 8 && wave_query(0) < tile.queries; eight += K / 8) {
        RIGHT right;
        coopMatLoad(right, slab, wave_column() * kSlabLine + eight, kSlabLine, BY_COLUMNS);
        UNROLL for (int i = 0; i < kOwn; ++i) {
            if (wave_query(i) >= tile.queries) continue;
            LEFT left;
            coopMatLoad(left, page_scores, wave_query(i) * kScoreLine + eight, kScoreLine, BY_ROWS);
            scores[i] = coopMatMulAdd(left, right, scores[i]);
        }
    }
}

// Whether the page is before a query's last, as 1 or 0.
shared float is_earlier[kTileQueries];

void score_page(AttendParams op, QueryTile tile, int page, Address keys, Address next_keys, inout Held held) {
    UNROLL for (int i = 0; i < kOwn; ++i) scores[i] = SUMS(0.0f);
    next_queries = load_queries(op, tile, 0);
    EACH_SLAB(score_slab(op, tile, page, keys, index, held))
    barrier();
    UNROLL for (int i = 0; i < kOwn; ++i) {
        coopMatStore(scores[i], page_scores, wave_query(i) * kScoreLine + wave_column() / 4, kScoreLine, BY_ROWS);
    }
    if (THREAD < kTileQueries) is_earlier[THREAD] = page < query_positions[THREAD] / kPagePositions ? 1.0f : 0.0f;
}

void multiply_values(QueryTile tile, int index) {
    KEEP_ROLLED for (int spot = 0; spot < kPagePositions && wave_query(0) < tile.queries; spot += K) {
        RIGHT right;
        coopMatLoad(right, slab, spot * kSlabLine + wave_column() / 8, kSlabLine, BY_ROWS);
        UNROLL for (int i = 0; i < kOwn; ++i) {
            if (wave_query(i) >= tile.queries) continue;
            LEFT left;
            coopMatLoad(left, page_scores, wave_query(i) * kScoreLine + weights_spot(spot / 16) + spot % 16 / 8,
                        kScoreLine, BY_ROWS);
            sums[index][i] = coopMatMulAdd(left, right, sums[index][i]);
        }
    }
}

SUMS before[kOwn];

// On RDNA3's matrix units a value moves the sum even when its weight is zero, so a row would depend on the later rows
// of its tile. A query's last page is therefore summed with plain arithmetic. `before` is what the sums were before the
// matrix units took this page, which stands for the queries that they should have left alone.
void mend_last_pages(QueryTile tile, int page, int index) {
    int query = THREAD / 4;
    int seen = query_positions[query] + 1 - page * kPagePositions;
    vec4 own[4];  // two eights of dimensions, 32 apart
    UNROLL for (int i = 0; i < 4; ++i) own[i] = vec4(0.0f);
    KEEP_ROLLED for (int spot = 0; spot < seen && seen <= kPagePositions && query < tile.queries; ++spot) {
        uint pair = page_scores[query * kScoreLine + weights_spot(spot / 16) + spot % 16 / 8][spot % 8 / 2];
        vec4 weight = vec4(unpack_halves(pair >> spot % 2 * 16).x);
        UNROLL for (int side = 0; side < 2; ++side) {
            uvec4 eight = slab[spot * kSlabLine + 4 * side + (THREAD & 3)];
            own[2 * side] = fma(weight, vec4(unpack_halves(eight.x), unpack_halves(eight.y)), own[2 * side]);
            own[2 * side + 1] = fma(weight, vec4(unpack_halves(eight.z), unpack_halves(eight.w)), own[2 * side + 1]);
        }
    }
    UNROLL for (int side = 0; side < 2; ++side) {
        barrier();
        UNROLL for (int i = 0; i < 2; ++i) slab[query * kSlabLine + 2 * (THREAD & 3) + i] = floatBitsToUint(own[2 * side + i]);
        barrier();
        if (wave_column() / 32 != side) continue;
        UNROLL for (int i = 0; i < kOwn; ++i) {
            SUMS plain;
            SUMS earlier;
            coopMatLoad(plain, slab, wave_query(i) * kSlabLine + wave_column() % 32 / 4, kSlabLine, BY_ROWS);
            coopMatLoad(earlier, is_earlier, wave_query(i), 0, BY_COLUMNS);
            sums[index][i] = sums[index][i] * earlier + (before[i] + plain) * (SUMS(1.0f) - earlier);
        }
    }
}

void mix_slab(QueryTile tile, int page, Address next_keys, int index, inout Held held) {
    if (index > 0) barrier();
    stage_slab(tile, page, held, index);
    load_slab(tile, page + 1, next_keys, index, held);
    barrier();
    UNROLL for (int i = 0; i < kOwn; ++i) before[i] = sums[index][i];
    if (page < tile.last / kPagePositions) multiply_values(tile, index);
    if (page >= tile.position / kPagePositions) mend_last_pages(tile, page, index);
}

void mix_page(QueryTile tile, int page, Address next_keys, inout Held held) {
    UNROLL for (int i = 0; i < kOwn; ++i) {
        if (wave_query(i) >= tile.queries) continue;
        SUMS fade;
        coopMatLoad(fade, fades, wave_query(i), 0, BY_COLUMNS);  // the same in every column
        EACH_SLAB(sums[index][i] *= fade)
    }
    EACH_SLAB(mix_slab(tile, page, next_keys, index, held))
}

void leave_slab(AttendParams op, QueryTile tile, int index) {
    int query = THREAD / 4;
    if (index > 0) barrier();
    UNROLL for (int i = 0; i < kOwn; ++i) {
        coopMatStore(sums[index][i], page_scores, wave_query(i) * kScoreLine + wave_column() / 4, kScoreLine, BY_ROWS);
    }
    barrier();
    KEEP_ROLLED for (int first = THREAD & 3; first < 16; first += 8) {
        EarlierQuad earlier[2];
        UNROLL for (int j = 0; j < 2; ++j) earlier[j] = load_earlier(op, tile, query, 16 * index + first + 4 * j);
        UNROLL for (int j = 0; j < 2; ++j) {
            vec4 quad = as_floats(page_scores[query * kScoreLine + first + 4 * j]);
            leave_quad(op, tile, query, 16 * index + first + 4 * j, earlier[j], quad);
        }
    }
}

void leave_sums(AttendParams op, QueryTile tile, Held held) { EACH_SLAB(leave_slab(op, tile, index)) }

#include "backends/gpu/kernels/attend_spans.inc"
