// What the kernels for wide tiles share.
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
    bool of_gate = second && job.gate != Address(0);
    return planes_for(type, of_gate ? job.gate : job.product.weights, of_gate ? job.gate_format : job.product.format,
                      experts * job.product.rows, job.cols);
}

// Calls `multiply.template operator()<type>()` with the type that suits the product.
template <class Multiply>
FN void with_type_of(const WideMatmulParams& job, Multiply multiply) {
#ifndef LOWBIT
    int type = job.product.format & kTypeMask;
#define MULTIPLY_AS(type) \
    case type: return multiply.template operator()<type>();
    switch (job.gate == Address(0) || job.gate_format == type ? type : kAnyQuantized) {
        EACH_COMMON_FORMAT(MULTIPLY_AS)
        EACH_FLOAT_FORMAT(MULTIPLY_AS)
    }
#endif
    multiply.template operator()<kAnyQuantized>();
}
