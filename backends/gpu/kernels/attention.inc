// The context is summed in segments, which are then merged in order, by whichever kernel. So the result does not
// depend on whether they ran side by side. Scores are logarithms to base 2.

LOADABLE(Span)
LOADABLE(Merge)

#define LOWEST_SCORE -1e30f

// Four dimensions of a weighted sum of values, with weights exp2(score - top) that add up to `mass`.
struct Mixture {
    vec4 sum;
    float top;
    float mass;
};

FN Mixture mixture_of(vec4 sum, float top, float mass) {
    Mixture mixture;
    mixture.sum = sum;
    mixture.top = top;
    mixture.mass = mass;
    return mixture;
}

FN Mixture merged(Mixture a, Mixture b) {
    float top = max(a.top, b.top);
    float a_weight = exp2(a.top - top);
    float b_weight = exp2(b.top - top);
    return mixture_of(fma(a.sum, vec4(a_weight), b.sum * b_weight), top, fma(a.mass, a_weight, b.mass * b_weight));
}

// A head's sums, and then its top and mass.
FN Address part_at(AttendParams op, int part, int head) {
    return row_at(op.parts, part * op.heads + head, op.head_size + 4);
}

// `line` is row * heads + head. Loading is apart from writing so that loads can run ahead.
FN vec4 load_gate(AttendParams op, int line, int quad) {
    return op.gates != 0 ? load_vec4(row_at(op.gates, 2 * line + 1, op.head_size), quad) : vec4(0.0f);
}

FN void write_gated(AttendParams op, int line, int quad, vec4 gate, vec4 result) {
    store_vec4(row_at(op.target, line, op.head_size), quad, op.gates != 0 ? result * sigmoid(gate) : result);
}

FN vec4 attended(AttendParams op, int position, Mixture mixture) {
    return position < op.first_position ? vec4(0.0f) : mixture.sum * (1.0f / mixture.mass);
}
