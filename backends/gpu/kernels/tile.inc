// Which rows of the input a matmul's workgroup takes, at most TILE_ROWS, and with EXPERTS, whose weights they meet.
// take_tile() is given the parameters' `pass`, and comes before any thread leaves.

#ifdef EXPERTS
LOADABLE(RowTile)
SHARED int tile_sources[TILE_ROWS];

FN RowTile take_tile(Address tiles) {
    RowTile tile = load_RowTile(tiles, GROUP_X);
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
FN RowTile take_tile(Address pass) {
    RowTile tile;
    tile.sources = Address(0);
    tile.first = GROUP_X * TILE_ROWS;
    tile.count = 1;  // a bucket's one row is there even when it is not used
    if (TILE_ROWS > 1) tile.count = min(TILE_ROWS, load_Pass(pass, 0).row_count - tile.first);
    tile.expert = 0;
    tile.experts = 1;
    return tile;
}

FN int source_row(RowTile tile, int r) { return tile.first + r; }
#endif

// Applies the activation that a product's format names. What is not finite stays so, and fails its sequence.
FN float activated(float y, int format) {
    if ((format & (kTanh | kSigmoid | kSquaredRelu)) == 0 || !is_finite(y)) return y;
    if ((format & kSquaredRelu) != 0) return y > 0.0f ? y * y : 0.0f;
    float rising = sigmoid((format & kTanh) != 0 ? 2.0f * y : y);
    return (format & kTanh) != 0 ? fma(2.0f, rising, -1.0f) : rising;
}
