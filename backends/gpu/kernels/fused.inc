// a * b + c, rounded once. Vulkan lets fma() round twice, so SOFT_FMA does without it, as Boldo and Melquiond do in
// "Emulation of a FMA and correctly-rounded sums". It is right if no term is subnormal and the result is finite.
#ifdef SOFT_FMA

// The rounded sum, and what it lacks.
FN vec2 exact_sum(float a, float b) {
    float sum = a + b;
    float from_b = sum - a;
    return vec2(sum, (a - (sum - from_b)) + (b - from_b));
}

FN vec2 exact_product(float a, float b) {
    float a_high = uintBitsToFloat(floatBitsToUint(a) & 0xFFFFF000u);
    float b_high = uintBitsToFloat(floatBitsToUint(b) & 0xFFFFF000u);
    float a_low = a - a_high;
    float b_low = b - b_high;
    float product = a * b;
    return vec2(product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low);
}

FN float fused(float a, float b, float c) {
    vec2 product = exact_product(a, b);
    vec2 sum = exact_sum(c, product.x);
    vec2 rest = exact_sum(sum.y, product.y);
    // An inexact rest is rounded to odd, so that the last addition cannot take it for a tie.
    uint bits = floatBitsToUint(rest.x);
    uint odd = (bits - ((bits ^ floatBitsToUint(rest.y)) >> 31)) | 1u;
    return sum.x + uintBitsToFloat(rest.y == 0.0f || !is_finite(rest.y) ? bits : odd);
}

#else

FN float fused(float a, float b, float c) { return fma(a, b, c); }

#endif
