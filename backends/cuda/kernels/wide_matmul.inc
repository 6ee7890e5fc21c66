// What the kernels for wide tiles share.
#define LOWBIT
#include "backends/gpu/kernels/dialect.inc"
#include "backends/gpu/kernels/maths.inc"
#include "backends/gpu/kernels/weights.inc"
#include "backends/gpu/kernels/halves.inc"
#include "backends/gpu/kernels/weight_halves.inc"
#include "backends/cuda/kernels/mma.inc"
#include "backends/cuda/kernels/segments.inc"
#define TILE_ROWS TOKENS
#include "backends/gpu/kernels/tile.inc"

SHARED float tile_factors[TOKENS];

// They are there after a barrier.
FN void fetch_factors(const WideMatmulParams& job, RowTile tile) {
    if (THREAD < TOKENS) {
        tile_factors[THREAD] = THREAD < tile.count ? load_float(job.factors, source_row(tile, THREAD)) : 0.0f;
    }
}

// The planes of the matrix, or with `second` those of any gate.
FN Planes planes_in(int type, const WideMatmulParams& job, bool second, int experts) {
    return planes_of(second && job.gate != Address(0) ? job.gate : job.product.weights, type,
                     experts * job.product.rows, job.cols);
}

// For a lambda, whose sums would otherwise pass through memory.
#define INLINED __attribute__((always_inline))

// Calls `multiply.template operator()<type>()` with the product's format.
template <class Multiply>
FN void with_type_of(const WideMatmulParams& job, Multiply multiply) {
#define MULTIPLY_AS(type) \
    case type: return multiply.template operator()<type>();
    switch (job.product.format & kTypeMask) { EACH_FORMAT(MULTIPLY_AS) }
}
