// Arithmetic that several kernels share.

FN float sum_of(vec4 v) { return (v.x + v.y) + (v.z + v.w); }

FN float sigmoid(float x) { return reciprocal(1.0f + exp(min(-x, 80.0f))); }
FN vec4 sigmoid(vec4 v) { return vec4(sigmoid(v.x), sigmoid(v.y), sigmoid(v.z), sigmoid(v.w)); }
FN float silu(float x) { return x * sigmoid(x); }

FN float rms_factor(float squares, int count, float epsilon) { return inversesqrt(squares / float(count) + epsilon); }

FN int stride_of(int width) { return (width + 3) & ~3; }

FN Address row_at(Address rows, int row, int width) { return offset_by(rows, row, 4 * stride_of(width)); }

FN vec4 as_floats(uvec4 v) {
    return vec4(uintBitsToFloat(v.x), uintBitsToFloat(v.y), uintBitsToFloat(v.z), uintBitsToFloat(v.w));
}

// Compared as integers, NaN is the largest magnitude.
FN uint largest_bits(vec4 v) {
    return max(max(floatBitsToUint(v.x) << 1, floatBitsToUint(v.y) << 1),
               max(floatBitsToUint(v.z) << 1, floatBitsToUint(v.w) << 1)) >>
           1;
}

FN uint wave_largest(uint bits) {
    UNROLL for (int step = 1; step < LANES; step *= 2) bits = max(bits, shuffle_xor(bits, step));
    return bits;
}

SHARED float wave_sums[64];

// Over a workgroup of 256 threads, with a barrier before any further call. It is also a barrier.
FN float group_sum(float x) {
    x = wave_sum(x);
    if (LANE == 0) wave_sums[WAVE] = x;
    sync_group();
    float sum = 0.0f;
    for (int wave = 0; wave < 256 / LANES; ++wave) sum += wave_sums[wave];
    return sum;
}
