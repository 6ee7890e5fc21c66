// How a workgroup of 256 threads chooses one row's experts. A thread finds an expert's rank by counting those ahead of
// it.

SHARED uvec4 orders[kMaxExperts / 4];
SHARED int chosen[kMaxUsedExperts];
SHARED float chosen_scores[kMaxUsedExperts];

// Integers in the order of the scores, and 0 past the last. NaN is highest, so that any row gets distinct experts, and
// the NaN reaches its shares.
FN uint order_of(Address scores, int expert, int experts) {
    if (expert >= experts) return 0u;
    uint bits = load_uint(scores, expert);
    uint magnitude = bits & 0x7FFFFFFFu;
    return bits == magnitude || magnitude > 0x7F800000u ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

// Fills `chosen`, best first, and is a barrier.
FN void choose_experts(Address scores, int experts, int used) {
    int quads = (experts + 3) / 4;
    if (THREAD < quads) {
        uvec4 four;
        UNROLL for (int i = 0; i < 4; ++i) four[i] = order_of(scores, 4 * THREAD + i, experts);
        orders[THREAD] = four;
    }
    sync_group();
    for (int expert = THREAD; expert < experts; expert += 256) {
        uint own = order_of(scores, expert, experts);
        int rank = 0;
        for (int quad = 0; quad < quads && rank < used; ++quad) {
            uvec4 four = orders[quad];
            UNROLL for (int i = 0; i < 4; ++i) rank += four[i] > own - (4 * quad + i < expert ? 1u : 0u) ? 1 : 0;
        }
        if (rank < used) {
            chosen[rank] = expert;
            chosen_scores[rank] = load_float(scores, expert);
        }
    }
    sync_group();
}

// Its seat is its rank.
FN Choice choice_of(int rank, int used) {
    float mass = 0.0f;
    for (int other = 0; other < used; ++other) mass += exp(chosen_scores[other] - chosen_scores[0]);
    Choice choice;
    choice.expert = chosen[rank];
    choice.seat = rank;
    choice.share = exp(chosen_scores[rank] - chosen_scores[0]) / mass;
    choice.unused = 0;
    return choice;
}
