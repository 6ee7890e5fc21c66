// Which rows of the input a matmul's workgroup takes, at most TILE_ROWS, and what becomes of their products. With
// EXPERTS, the kernel also takes routed products, whose tiles each have weights of their own.

FN RowTile dense_tile(Address pass) {
    RowTile tile;
    tile.sources = Address(0);
    tile.first = GROUP_X * TILE_ROWS;
    tile.count = 1;  // a bucket's first row is there even when it is not used
    if (TILE_ROWS > 1 || GROUP_X > 0) tile.count = min(TILE_ROWS, load_Pass(pass, 0).row_count - tile.first);
    tile.expert = 0;
    tile.experts = 1;
    return tile;
}

// take_tile() comes before any thread leaves.
#ifdef EXPERTS
LOADABLE(RowTile)
SHARED int tile_sources[TILE_ROWS];

FN RowTile take_tile(Address pass, int format) {
    RowTile tile = (format & kRouted) != 0 ? load_RowTile(pass, GROUP_X) : dense_tile(pass);
    if (TILE_ROWS > 1) {
        if (THREAD < tile.count) {
            tile_sources[THREAD] = tile.sources != 0 ? load_int(tile.sources, THREAD) : tile.first + THREAD;
        }
        sync_group();
    }
    return tile;
}

// Tiles of one row are for a bucket of one.
FN int source_row(RowTile tile, int r) { return TILE_ROWS > 1 ? tile_sources[r] : tile.sources != 0 ? 0 : tile.first; }
#else
FN RowTile take_tile(Address pass, int format) { return dense_tile(pass); }
FN int source_row(RowTile tile, int r) { return tile.first + r; }
#endif

// Applies the activation that a product's format names. What is not finite stays so, and fails its sequence.
FN float activated(float y, int format) {
    int activation = format & kActivationMask;
    if (activation == 0 || !is_finite(y)) return y;
    if (activation == kSquaredRelu) return y > 0.0f ? y * y : 0.0f;
    float rising = sigmoid(activation == kTanh ? 2.0f * y : y);
    return activation == kTanh ? fma(2.0f, rising, -1.0f) : rising;
}

// A product from its sum and any gate's, before their row's factor.
FN float finished(float sum, float gate_sum, float factor, int format, bool gated) {
    float y = activated(sum * factor, format);
    return gated ? y * silu(gate_sum * factor) : y;
}

// What a product leaves in its output, which held `old`.
FN float over(float old, float y, int format) {
    if ((format & kGatesOut) != 0) return y * silu(old);
    return (format & kAccumulates) != 0 ? y + old : y;
}

FN void write_result(Address row, int column, int format, float y) {
    float old = (format & (kGatesOut | kAccumulates)) != 0 ? load_float(row, column) : 0.0f;
    store_float(row, column, over(old, y, format));
}
