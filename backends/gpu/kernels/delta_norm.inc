// Gated DeltaNet's gated norm. A team of kDeltaTeam threads, or a whole wave, takes one head of one row.

#define NORM_TEAM min(LANES, kDeltaTeam)
// What one thread takes, if waves are as narrow as they come.
#define MOST_PAIRS (kMaxDeltaSize / 2 / 4)

// The kernel's own: pair i of what the recurrence gave the team's head.
FN vec2 raw_pair(RecurrentParams op, int place, int i);

// `head` is counted through the rows. Teams that have none take part too.
FN void write_normed(RecurrentParams op, int place, int head, bool present) {
    int team = NORM_TEAM;
    int pairs = present ? op.value_size / 2 : 0;
    vec2 x[MOST_PAIRS];
    vec2 gates[MOST_PAIRS];
    vec2 weights[MOST_PAIRS];
    float squares = 0.0f;
    UNROLL for (int k = 0; k < MOST_PAIRS; ++k) {
        int i = k * team + THREAD % team;
        x[k] = gates[k] = weights[k] = vec2(0.0f);
        if (k * team < kMaxDeltaSize / 2 && i < pairs) {
            x[k] = raw_pair(op, place, i);
            gates[k] = load_vec2(op.gate, head * pairs + i);
            weights[k] = load_vec2(op.norm, i);
        }
        squares = fma(x[k].x, x[k].x, fma(x[k].y, x[k].y, squares));
    }
    float factor = rms_factor(team_sum(squares, team), op.value_size, op.epsilon);
    UNROLL for (int k = 0; k < MOST_PAIRS; ++k) {
        int i = k * team + THREAD % team;
        if (k * team < kMaxDeltaSize / 2 && i < pairs) {
            store_vec2(op.target, head * pairs + i,
                       vec2(x[k].x * factor * weights[k].x * silu(gates[k].x),
                            x[k].y * factor * weights[k].y * silu(gates[k].y)));
        }
    }
}
