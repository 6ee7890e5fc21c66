// Rows as the f16 operands of matrix units. A row is scaled by a power of two, which is undone on its products, so no
// finite value overflows. Halves come in fours, in the order of columns 0, 2, 1 and 3: bytes unpack fastest that way.

FN uvec2 pack_quad(vec4 v) { return uvec2(pack_halves(v.x, v.z), pack_halves(v.y, v.w)); }

FN uint low_halves(uint a, uint b) { return a & 0xFFFFu | b << 16; }
FN uint high_halves(uint a, uint b) { return a >> 16 | b & 0xFFFF0000u; }

// The power of two that takes the largest magnitude to between 2^14 and 2^15, and then its inverse.
FN vec2 scale_for(uint largest) {
    uint exponent = max(min(largest >> 23, 254u), 15u);
    return vec2(uintBitsToFloat(268u - exponent << 23), uintBitsToFloat(exponent - 14u << 23));
}

FN int padded(int cols) { return (cols + kPaddedCols - 1) / kPaddedCols * kPaddedCols; }

// Where the order kByEights has a row's eight halves.
FN int by_eights(int eight) { return (eight & ~15) + (eight & 3) * 4 + (eight >> 2 & 3); }

// A norm's weights go into the halves, and its factor multiplies the products.
struct InputRow {
    Address values;
    Address norm;
    int cols;
    float scale;
    float factor;
};

FN vec4 weighted_quad(InputRow row, int quad) {
    vec4 x = load_vec4(row.values, quad);
    return row.norm != 0 ? x * load_vec4(row.norm, quad) : x;
}

SHARED uint wave_largests[64];

// A workgroup of 256 threads calls this together, and once.
FN InputRow measure_row(Address values, Address norm, float epsilon, int cols) {
    InputRow row;
    row.values = values;
    row.norm = norm;
    row.cols = cols;
    row.scale = row.factor = 1.0f;
    vec4 squares = vec4(0.0f);
    uint largest = 0u;
    for (int first = THREAD; first < cols / 4; first += 4 * 256) {
        // The loads have no branches, so that they run together.
        vec4 xs[4];
        vec4 weights[4];
        UNROLL for (int i = 0; i < 4; ++i) {
            xs[i] = load_vec4(values, min(first + 256 * i, cols / 4 - 1));
            weights[i] = load_vec4(norm != 0 ? norm : values, min(first + 256 * i, cols / 4 - 1));
        }
        UNROLL for (int i = 0; i < 4; ++i) {
            if (first + 256 * i < cols / 4) squares = fma(xs[i], xs[i], squares);
            largest = max(largest, largest_bits(norm != 0 ? xs[i] * weights[i] : xs[i]));
        }
    }
    largest = wave_largest(largest);
    if (LANE == 0) wave_largests[WAVE] = largest;
    float sum = group_sum(sum_of(squares));
    for (int wave = 0; wave < 256 / LANES; ++wave) largest = max(largest, wave_largests[wave]);
    vec2 scale = scale_for(largest);
    row.scale = scale.x;
    row.factor = norm != 0 ? scale.y * rms_factor(sum, cols, epsilon) : scale.y;
    return row;
}

// Zeros past the row's end.
FN uvec4 rounded_eight(InputRow row, int eight) {
    if (8 * eight >= row.cols) return uvec4(0u);
    uvec2 first = pack_quad(weighted_quad(row, 2 * eight) * row.scale);
    uvec2 second = pack_quad(weighted_quad(row, 2 * eight + 1) * row.scale);
    return uvec4(first.x, first.y, second.x, second.y);
}
