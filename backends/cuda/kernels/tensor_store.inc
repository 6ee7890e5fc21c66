// The end of a tensor-core matmul's body, which stores a thread's SUMS sums. sums[i] is of token TOKEN(i) and row
// ROW(i) of the weights; in a gated product, those with GATE_BIT set in i are the gate's.
#define PRESENT(i) (TOKEN(i) < tile.count && ROW(i) < rows)
#define TARGET(i) row_at(p.product.target, tile.first + TOKEN(i), rows)
#define OF_GATE(i) (gated && (i & GATE_BIT) != 0)
if (p.splits > 1) {
    UNROLL for (int i = 0; i < SUMS; ++i) {
        int part = ((tile.first + TOKEN(i)) * p.splits + GROUP_Z) * (gated ? 2 : 1) + (OF_GATE(i) ? 1 : 0);
        if (PRESENT(i)) store_float(p.parts, part * rows + ROW(i), sums[i]);
    }
    return;
}
// What follows is finished() and write_result(), with each question asked once for all the sums.
UNROLL for (int i = 0; i < SUMS; ++i) sums[i] *= tile_factors[TOKEN(i)];
if ((p.product.format & kActivationMask) != 0) {
    UNROLL for (int i = 0; i < SUMS; ++i) sums[i] = activated(sums[i], p.product.format);
}
if (gated) {
    UNROLL for (int i = 0; i < SUMS; ++i) {
        if (!OF_GATE(i)) sums[i] *= silu(sums[i | GATE_BIT]);
    }
}
// All are read before any is written, so that the thread waits for memory once.
if ((p.product.format & kAccumulates) != 0) {
    UNROLL for (int i = 0; i < SUMS; ++i) sums[i] += PRESENT(i) ? load_float(TARGET(i), ROW(i)) : 0.0f;
}
if ((p.product.format & kGatesOut) != 0) {
    UNROLL for (int i = 0; i < SUMS; ++i) sums[i] *= silu(PRESENT(i) ? load_float(TARGET(i), ROW(i)) : 0.0f);
}
UNROLL for (int i = 0; i < SUMS; ++i) {
    if (PRESENT(i) && !OF_GATE(i)) store_float(TARGET(i), ROW(i), sums[i]);
}
