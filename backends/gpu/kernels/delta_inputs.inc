// What Gated DeltaNet makes of a step's inputs before its recurrence.

#define BEFORE (kMaxConvTaps - 1)
#define TEAM_QUADS (kMaxDeltaSize / 16)

FN float softplus(float x) {
    float e = exp(-abs(x));
    // log(1 + e) would lose the digits of a small e.
    float series = e * fma(e, fma(e, fma(e, -0.25f, 1.0f / 3.0f), -0.5f), 1.0f);
    return max(x, 0.0f) + (e < 0.03f ? series : log(1.0f + e));
}

// Decay and strength.
FN vec2 controls_of(RecurrentParams op, SequenceInfo sequence, int step, int head) {
    float strength = control_at(op, sequence, step, 1, head);
    float rate = softplus(control_at(op, sequence, step, 0, head) + load_float(op.decay_bias, head));
    return vec2(exp(load_float(op.decay_rate, head) * rate), sigmoid(strength));
}

// 0 stands for zeros, also before a shorter convolution's first tap.
FN Address tapped_row(History history, SequenceInfo sequence, int step) {
    return step >= -history.window ? input_row(history, sequence, step) : Address(0);
}

// In these two, a quad of -1 is padding.
FN vec4 input_quad(Address row, int quad) { return quad >= 0 && row != 0 ? load_vec4(row, quad) : vec4(0.0f); }

FN vec4 tap_quad(RecurrentParams op, int tap, int quad) {
    int own = tap - (BEFORE - op.history.window);
    return quad >= 0 && own >= 0 ? load_vec4(op.conv, own * (op.history.width / 4) + quad) : vec4(0.0f);
}

FN vec4 convolved(vec4 taps[kMaxConvTaps], vec4 x[kMaxConvTaps]) {
    vec4 sum = vec4(0.0f);
    UNROLL for (int tap = 0; tap < kMaxConvTaps; ++tap) sum = fma(taps[tap], x[tap], sum);
    return sum * sigmoid(sum);
}

// What scales a query or a key, of which each of four neighbouring threads has every fourth quad.
FN float length_factor(vec4 x[TEAM_QUADS], bool is_query, int key_size) {
    vec4 squares = vec4(0.0f);
    UNROLL for (int i = 0; i < TEAM_QUADS; ++i) squares = fma(x[i], x[i], squares);
    float factor = inversesqrt(team_sum(sum_of(squares), 4) + 1e-6f);
    return is_query ? factor * inversesqrt(float(key_size)) : factor;
}
