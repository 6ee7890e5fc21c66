// RWKV-7's group norm, bonus and gate. A team of threads takes one head of one row.

// The kernel's own: quad i of what the recurrence gave the team's head, and of its value.
FN vec4 result_at(Wkv7Params op, int row, int head, int place, int i);
FN vec4 value_at(Wkv7Params op, int head, int place, int i);

// Teams that have no row take part too.
FN void write_normed(Wkv7Params op, int team, int row, int head, int place, float bonus, bool present) {
    int width = op.history.width;
    int quads = present ? op.head_size / 4 : 0;
    int own = THREAD & (team - 1);
    vec4 sum = vec4(0.0f);
    for (int i = own; i < quads; i += team) sum += result_at(op, row, head, place, i);
    float mean = team_sum(sum_of(sum), team) / float(op.head_size);
    vec4 squares = vec4(0.0f);
    for (int i = own; i < quads; i += team) {
        vec4 y = result_at(op, row, head, place, i) - mean;
        squares = fma(y, y, squares);
    }
    float factor = rms_factor(team_sum(sum_of(squares), team), op.head_size, op.epsilon);
    for (int i = own; i < quads; i += team) {
        int quad = head * quads + i;
        vec4 y = fma((result_at(op, row, head, place, i) - mean) * factor, learned(op, kNormWeight, quad),
                     learned(op, kNormBias, quad));
        vec4 gate = load_vec4(row_at(op.gate, row, width), quad);
        store_vec4(row_at(op.target, row, width), quad, fma(vec4(bonus), value_at(op, head, place, i), y) * gate);
    }
}
