// The input of quantised weights: signed bytes, with a scale for each group of 32 columns. A norm's weights go into
// the bytes, and its factor multiplies the product. So a row is read once.
//
// In global memory a row takes 2 * cols bytes: each group's first 16 bytes, each group's last 16, each group's scale
// and scaled sum, and the norm's factor.

struct Codes {
    uvec2 bytes;   // of this thread's eight columns
    vec2 factors;  // of the group
};

FN uint to_bytes(vec4 v) {
    uint bytes = 0u;
    UNROLL for (int i = 0; i < 4; ++i) bytes |= (uint(int(roundEven(v[i]))) & 255u) << 8 * i;
    return bytes;
}

// Four neighbouring threads take a group. Those past the row's end take part with zeros.
FN Codes quantize_eight(Address row, Address norm, int index, int cols, INOUT(vec4) squares) {
    vec4 a = vec4(0.0f);
    vec4 b = vec4(0.0f);
    if (index < cols / 8) {
        a = load_vec4(row, 2 * index);
        b = load_vec4(row, 2 * index + 1);
        if (norm != 0) {
            squares = fma(a, a, fma(b, b, squares));
            a *= load_vec4(norm, 2 * index);
            b *= load_vec4(norm, 2 * index + 1);
        }
    }
    // A NaN reaches the scale, and then the output.
    uint largest = max(largest_bits(a), largest_bits(b));
    largest = max(largest, shuffle_xor(largest, 1));
    largest = max(largest, shuffle_xor(largest, 2));
    float scale = uintBitsToFloat(largest) * (1.0f / 127.0f);
    float inverse = scale > 1e-30f ? 1.0f / scale : 0.0f;
    Codes codes;
    codes.bytes = uvec2(to_bytes(a * inverse), to_bytes(b * inverse));
    int sum = dot4(codes.bytes.x, 0x01010101u, dot4(codes.bytes.y, 0x01010101u, 0));
    sum += shuffle_xor(sum, 1);
    sum += shuffle_xor(sum, 2);
    codes.factors = vec2(scale, scale * float(sum));
    return codes;
}

// Where the bytes of eight columns go, in units of 8 bytes.
FN int codes_spot(int index, int cols) { return (index >> 1 & 1) * (cols / 16) + (index >> 2) * 2 + (index & 1); }
FN Address factors_at(Address row, int cols) { return row + Address(uint(cols)); }
FN int norm_factor_spot(int cols) { return cols / 16; }
