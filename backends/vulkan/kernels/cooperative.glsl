// The dialect, with cooperative matrices: M x K halves times K x N give M x N sums.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "backends/gpu/kernels/dialect.inc"

layout(constant_id = 1) const int M = 16;
layout(constant_id = 3) const int N = 16;
layout(constant_id = 4) const int K = 16;
const int kWaves = 256 / LANES;

#define LEFT coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RIGHT coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SUMS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

uint subtract_halves(uint x, uint y) { return packFloat2x16(unpackFloat2x16(x) - unpackFloat2x16(y)); }

uint fma_halves(uint x, uint factor, uint addend) {
    return packFloat2x16(fma(unpackFloat2x16(x), unpackFloat2x16(factor), unpackFloat2x16(addend)));
}
