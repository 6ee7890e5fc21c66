// Causal attention on matrix units, with a softmax that is brought up to date once for each page. Masked positions must
// change nothing, so that a row does not depend on the others in its tile. The including file supplies the products:
//
//   Held                 what a thread keeps between these calls, such as loads that are on their way
//   begin_span()         comes after a barrier
//   clear_sums()
//   score_page()         leaves page_scores, after a barrier that keeps earlier readers safe
//   mix_page()           fades the sums, and adds the page's values. Those that no query sees may hold anything
//   leave_sums()         gives every sum to leave_quad()
//
// Their `keys` are the page's, and `next_keys` the next page's, or the same again at the span's end.

// One query's softmax, of which each of four threads takes a run of 16 positions.
struct Softmax {
    float factor;  // of its scores
    int position;
    float top;
    float mass;  // of this thread's runs
};

FN void weigh_page(AttendParams op, int page, INOUT(Softmax) softmax) {
    int query = THREAD / 4;
    int run = THREAD & 3;
    uint seen = seen_of_run(page * kPagePositions + 16 * run, op.first_position, softmax.position);
    vec4 scores[4];
    UNROLL for (int i = 0; i < 4; ++i) {
        scores[i] = as_floats(page_scores[query * kScoreLine + 4 * run + i]) * softmax.factor;
    }
    if (seen != 0xFFFFu) {
        UNROLL for (int i = 0; i < 16; ++i) {
            if ((seen >> i & 1u) == 0u) scores[i / 4][i % 4] = -INFINITE;
        }
    }
    vec4 tops = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
    float top = max(max(max(tops.x, tops.y), max(tops.z, tops.w)), softmax.top);
    top = max(top, shuffle_xor(top, 1));
    top = max(top, shuffle_xor(top, 2));
    float fade = exp2(softmax.top - top);
    UNROLL for (int i = 0; i < 4; ++i) scores[i] = exp2(scores[i] - top);
    softmax.top = top;
    softmax.mass = fma(softmax.mass, fade, sum_of((scores[0] + scores[1]) + (scores[2] + scores[3])));
    if (run == 0) fades[query] = fade;
    UNROLL for (int i = 0; i < 2; ++i) {
        vec4 a = scores[2 * i];
        vec4 b = scores[2 * i + 1];
        page_scores[query * kScoreLine + weights_spot(run) + i] =
            uvec4(pack_roughly(a.x, a.y), pack_roughly(a.z, a.w), pack_roughly(b.x, b.y), pack_roughly(b.z, b.w));
    }
}

SHARED Span own_span;                    // what the ends of segments need of it waits here, which spares registers
SHARED vec2 total_scales[kTileQueries];  // the top and mass of all segments so far

FN void close_segment(QueryTile tile, int query, float top, float mass) {
    vec2 earlier = total_scales[query];
    Mixture total = mixture_of(vec4(0.0f), top, mass);
    if (tile.follows) total = merged(mixture_of(vec4(0.0f), earlier.x, earlier.y), total);
    query_scales[query] = vec4(earlier.x, earlier.y, top, mass);
    total_scales[query] = vec2(total.top, total.mass);
}

FN Address keys_of(AttendParams op, Span span, int page) {
    return offset_by(load_Address(span.pages, page) + Address(uint(op.slice_bytes)), 2 * GROUP_X, PLANE_BYTES);
}

FN void attend_span(AttendParams op, Span span) {
    int sharers = op.heads / op.kv_heads;
    QueryTile tile;
    tile.queries = span.rows * sharers;
    tile.position = span.position;
    tile.first = op.first_position;
    tile.last = span.position + span.rows - 1;
    int page = FIRST_PAGE_OF(span.first_segment);
    int end_page = min(FIRST_PAGE_OF(span.end_segment), tile.last / kPagePositions + 1);
    Address keys = keys_of(op, span, page);

    int query = THREAD / 4;
    int row = min(query / sharers, span.rows - 1);
    int head = GROUP_X * sharers + query % sharers;
    int line = (span.first_row + row) * op.heads + head;
    bool has_queries = WAVE * LANES / 4 < tile.queries;
    Softmax softmax;
    softmax.factor = load_float(row_at(op.queries, line, HEAD), HEAD / 2);
    softmax.position = span.position + row;
    sync_group();
    if (THREAD == 0) own_span = span;
    if ((THREAD & 3) == 0) {
        query_lines[query] = line;
        query_positions[query] = softmax.position;
        query_totals[query] =
            span.first_part < 0 ? row_at(op.target, line, HEAD) : part_at(op, span.first_part + row, head);
    }
    sync_group();
    Held held;
    begin_span(op, tile, page, keys, held);

    KEEP_ROLLED for (int segment = span.first_segment; page < end_page; ++segment) {
        softmax.top = LOWEST_SCORE;
        softmax.mass = 0.0f;
        clear_sums(held);
        KEEP_ROLLED for (int end = min(FIRST_PAGE_OF(segment + 1), end_page); page < end; ++page) {
            Address next_keys = keys_of(op, span, min(page + 1, end_page - 1));
            score_page(op, tile, page, keys, next_keys, held);
            sync_group();
            if (has_queries) weigh_page(op, page, softmax);
            sync_group();
            mix_page(tile, page, next_keys, held);
            keys = next_keys;
        }
        tile.follows = segment > own_span.first_segment;
        tile.ends = page == end_page && own_span.first_part < 0;
        float mass = team_sum(softmax.mass, 4);
        if ((THREAD & 3) == 0) close_segment(tile, THREAD / 4, softmax.top, mass);
        sync_group();
        leave_sums(op, tile, held);
    }
    if ((THREAD & 3) == 0 && THREAD / 4 < tile.queries && own_span.first_part >= 0) {
        store_vec2(query_totals[THREAD / 4], HEAD / 2, total_scales[THREAD / 4]);
    }
}

KERNEL(AttendParams, 256) {
    Pass pass = load_Pass(p.pass, 0);
    for (int index = GROUP_Y; index < pass.span_count; index += GROUPS_Y) attend_span(p, load_Span(pass.spans, index));
}
