// The instructions that the tensor-core kernels use, and imitations with which Vulkan tests them on a CPU.
//
// mma(a, b0, b1, c) returns c + A B, for a 16 x 16 matrix A and a 16 x 8 matrix B of f16 that a warp holds between its
// threads. With g = TEAM and t = MEMBER, each word holds two neighbours along k, from the one named here:
//   a.x  A[g][2t]    a.y  A[g + 8][2t]    a.z  A[g][2t + 8]    a.w  A[g + 8][2t + 8]
//   b0   B[2t][g]    b1   B[2t + 8][g]
//   c.x  C[g][2t]    c.y  C[g][2t + 1]    c.z  C[g + 8][2t]    c.w  C[g + 8][2t + 1]
// A and B may order k in any way that they share, so each thread simply loads neighbouring values.
#include "backends/cuda/kernels/tensor_sizes.h"

#define WARP (THREAD / 32)
#define TEAM (THREAD % 32 / 4)
#define MEMBER (THREAD % 4)

#ifdef __CUDACC__
FN vec4 mma(uvec4 a, uint b0, uint b1, vec4 c) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
    return c;
}

// Copies 16 bytes to shared memory, or zeros unless `present`. They are there after await_copies().
#define START_COPY(target, source, present)                                                                     \
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&(target))), "l"(source), \
                 "r"((present) ? 16 : 0)                                                                        \
                 : "memory")
FN uint shared_address(const void* pointer) { return uint(__cvta_generic_to_shared(pointer)); }
FN void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#else
#define START_COPY(target, source, present) target = (present) ? load_uvec4(source, 0) : uvec4(0u)
void await_copies() {}

// Unrolled, the barriers would take minutes to compile.
#undef UNROLL
#define UNROLL [[dont_unroll]]

shared uvec4 mma_a[kTensorThreads];
shared uvec2 mma_b[kTensorThreads];

// The whole workgroup must call it together.
vec4 mma(uvec4 a, uint b0, uint b1, vec4 c) {
    mma_a[THREAD] = a;
    mma_b[THREAD] = uvec2(b0, b1);
    barrier();
    for (int t = 0; t < 4; ++t) {
        uvec4 rows = mma_a[32 * WARP + 4 * TEAM + t];
        for (int n = 0; n < 2; ++n) {
            uvec2 column = mma_b[32 * WARP + 4 * (2 * MEMBER + n) + t];
            vec2 low = unpack_halves(column.x);
            vec2 high = unpack_halves(column.y);
            c[n] += dot(unpack_halves(rows.x), low) + dot(unpack_halves(rows.z), high);
            c[2 + n] += dot(unpack_halves(rows.y), low) + dot(unpack_halves(rows.w), high);
        }
    }
    barrier();
    return c;
}
#endif

// Adds the products over eight values that each thread holds of rows g and g + 8, and of column g.
FN vec4 mma_eight(uvec4 upper, uvec4 lower, uvec4 column, vec4 c) {
    c = mma(uvec4(upper.x, lower.x, upper.y, lower.y), column.x, column.y, c);
    return mma(uvec4(upper.z, lower.z, upper.w, lower.w), column.z, column.w, c);
}
