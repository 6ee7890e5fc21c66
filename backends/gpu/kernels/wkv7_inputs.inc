// What RWKV-7 makes of a step's inputs before its recurrence. A team of threads takes one head of one step.

FN vec4 learned(Wkv7Params op, int vector, int quad) {
    return load_vec4(op.weights, vector * (op.history.width / 4) + quad);
}

struct Wkv7Quads {
    vec4 of[kWkvVectors];  // the removal and the erasure are still to be scaled
};

// Also logs the step, and adds to the sums that follow.
FN Wkv7Quads prepare_quad(Wkv7Params op, SequenceInfo sequence, int step, int quad, INOUT(vec4) squares,
                          INOUT(vec4) bonus) {
    History history = op.history;
    vec4 key = load_vec4(field_at(history, sequence, step, history.source, 0), quad);
    vec4 value = load_vec4(field_at(history, sequence, step, op.value, 1), quad);
    vec4 decay = load_vec4(field_at(history, sequence, step, op.decay, 2), quad);
    vec4 rate = load_vec4(field_at(history, sequence, step, op.rate, 3), quad);
    vec4 receptance = vec4(0.0f);
    if (step >= sequence.replayed) {
        receptance = load_vec4(row_of(history, sequence, step, op.receptance), quad);
        if (op.first_value != 0) {
            vec4 share = load_vec4(row_of(history, sequence, step, op.first_share), quad);
            vec4 first_value = load_vec4(row_of(history, sequence, step, op.first_value), quad);
            value = fma(first_value - value, sigmoid(share + learned(op, kShareBias, quad)), value);
        }
    }
    vec4 a = sigmoid(rate + learned(op, kRateBias, quad));
    vec4 removal = key * learned(op, kRemovalScale, quad);
    vec4 k = key * fma(a - 1.0f, learned(op, kRateShare, quad), vec4(1.0f));
    squares = fma(removal, removal, squares);
    bonus = fma(receptance * k, learned(op, kBonus, quad), bonus);
    Wkv7Quads quads;
    quads.of[kWkvDecay] = exp(sigmoid(decay + learned(op, kDecayBias, quad)) * -0.60653066f);
    quads.of[kWkvRemoval] = removal;
    quads.of[kWkvErasure] = removal * a;
    quads.of[kWkvKey] = k;
    quads.of[kWkvValue] = value;
    quads.of[kWkvReceptance] = receptance;

    Address record = log_at(history, sequence, step);
    if (record != 0) {
        store_vec4(row_at(record, 0, history.width), quad, key);
        store_vec4(row_at(record, 1, history.width), quad, value);
        store_vec4(row_at(record, 2, history.width), quad, decay);
        store_vec4(row_at(record, 3, history.width), quad, rate);
    }
    return quads;
}

FN float removal_factor(vec4 squares, int team) { return inversesqrt(max(team_sum(sum_of(squares), team), 1e-24f)); }
