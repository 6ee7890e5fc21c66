// All inline PTX. Each primitive has a twin in tests/emulator/ptx.cuh, with which gpu-check compares it.
#pragma once

#include "backends/gpu/kernels/vectors.cuh"

// From compute capability 9.0, a launch is set up while those before it still run, and waits for them here.
FN void await_earlier_launches() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

FN void prefetch_line(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// To within one place in the last.
FN float rough_reciprocal(float x) {
    float rough;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(x));
    return rough;
}

// These two work on pairs of f16.
FN uint subtract_halves(uint x, uint y) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}
FN uint fma_halves(uint x, uint factor, uint addend) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(factor), "r"(addend));
    return x;
}

// Returns c + A B, for a 16 x 16 matrix A and a 16 x 8 matrix B of f16 that a warp holds between its threads. With
// g = lane / 4 and t = lane % 4, each word holds two neighbours along k, from the one named here:
//   a.x  A[g][2t]    a.y  A[g + 8][2t]    a.z  A[g][2t + 8]    a.w  A[g + 8][2t + 8]
//   b0   B[2t][g]    b1   B[2t + 8][g]
//   c.x  C[g][2t]    c.y  C[g][2t + 1]    c.z  C[g + 8][2t]    c.w  C[g + 8][2t + 1]
FN vec4 mma(uvec4 a, uint b0, uint b1, vec4 c) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
    return c;
}

// The same for signed bytes and sums of 32 bits, with k = 32. Each word holds four neighbours along k:
//   a.x  A[g][4t]    a.y  A[g + 8][4t]    a.z  A[g][4t + 16]    a.w  A[g + 8][4t + 16]
//   b0   B[4t][g]    b1   B[4t + 16][g]
FN uvec4 mma_32_bytes(uvec4 a, uint b0, uint b1, uvec4 c) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
    return c;
}

// Its first half: k = 16.
FN uvec4 mma_16_bytes(uint upper, uint lower, uint b, uvec4 c) {
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
        : "r"(upper), "r"(lower), "r"(b));
    return c;
}

// With k = 4, for floats whose lowest 13 bits are zeros: upper is A[g][t], lower is A[g + 8][t], and b is B[t][g].
FN vec4 mma_tf32(uint upper, uint lower, uint b, vec4 c) {
    asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(upper), "r"(lower), "r"(b));
    return c;
}

FN uint shared_address(const void* pointer) { return uint(__cvta_generic_to_shared(pointer)); }

// Fills 16 bytes of shared memory with `bytes` from `source`, and then zeros. They are there after await_copies().
FN void start_copy(uvec4& target, Address source, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&target)), "l"(source), "r"(bytes)
                 : "memory");
}
FN void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// The rest is for compute capability 9.0 alone.

// Counts the bytes of bulk copies. Each phase ends when one copy has landed.
struct Barrier {
    uint64_t bits;

    __device__ void start() {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(shared_address(this))
                     : "memory");
    }

    __device__ void copy(Address source, void* target, int bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;"
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%1], %3, [%0];" ::"r"(
                shared_address(this)),
            "l"(source), "r"(shared_address(target)), "r"(bytes)
            : "memory");
    }

    __device__ void await(int phase) {
        asm volatile(
            "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; "
            "}" ::"r"(shared_address(this)),
            "r"(phase & 1)
            : "memory");
    }
};

// sums += A B, for 64 rows of A: each warp's 16 are held as for mma(), and so is each run of 8 tokens in the sums.
// `b` is a matrix descriptor. Nothing may touch A, B or the sums between begin_products() and end_products().
#define EIGHT_SUMS(i)                                                                                           \
    "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3]), "+f"(s[i + 4]), "+f"(s[i + 5]), "+f"(s[i + 6]), \
        "+f"(s[i + 7])
#define SUMS_FROM(i) EIGHT_SUMS(i), EIGHT_SUMS(i + 8), EIGHT_SUMS(i + 16), EIGHT_SUMS(i + 24)
#define NAMES_TO_32                                                                                                  \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
    "%24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_TO_64                                                                                               \
    NAMES_TO_32                                                                                                   \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, " \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_TO_128                                                                                               \
    NAMES_TO_64                                                                                                    \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, "  \
    "%85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, "    \
    "%105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, " \
    "%123, %124, %125, %126, %127"
#define PRODUCT(columns, names, operands, ...)                                                                         \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.f16.f16 {" names "}, " operands ", 1, 1, 1, 0;" \
                 : __VA_ARGS__                                                                                         \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))

template <int kColumns>
FN void product(uvec4 a, uint64_t b, float* s) {
    if constexpr (kColumns == 64) {
        PRODUCT(64, NAMES_TO_32, "{%32, %33, %34, %35}, %36", SUMS_FROM(0));
    } else if constexpr (kColumns == 128) {
        PRODUCT(128, NAMES_TO_64, "{%64, %65, %66, %67}, %68", SUMS_FROM(0), SUMS_FROM(32));
    } else {
        static_assert(kColumns == 256);
        PRODUCT(256, NAMES_TO_128, "{%128, %129, %130, %131}, %132", SUMS_FROM(0), SUMS_FROM(32), SUMS_FROM(64),
                SUMS_FROM(96));
    }
}

// These keep the compiler from moving work on a register across them.
FN void pin(uint& x) { asm volatile("" : "+r"(x)::"memory"); }
FN void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }

FN void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

FN void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}
