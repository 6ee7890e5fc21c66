// Hopper's own instructions: bulk copies, the barriers that count their bytes, and a warpgroup's matrix product.
#pragma once

// Each phase ends when one copy has landed.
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

// Describes 16 columns of some tokens, which lie as [eight columns][token]; `apart` counts units of 16 bytes.
FN uint64_t operand_at(const uvec4* start, int apart) {
    return shared_address(start) % 0x40000 / 16 | uint64_t(apart) << 16 | uint64_t(8) << 32;
}

// sums += A B, for 64 rows of A: each warp's 16 are held as in mma.inc, and so is each run of 8 tokens in the sums.
// Neither A nor the sums may be touched between begin_products() and end_products().
#define EIGHT_SUMS(i)                                                                                           \
    "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3]), "+f"(s[i + 4]), "+f"(s[i + 5]), "+f"(s[i + 6]), \
        "+f"(s[i + 7])

FN void product_16(uvec4 a, uint64_t b, float* s) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, "
        "1, 1, 1, 0;"
        : EIGHT_SUMS(0)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}

FN void product_64(uvec4 a, uint64_t b, float* s) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, "
        "%13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
        "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
        : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}

// These keep the compiler from moving work on a register across them.
FN void pin(uint& x) { asm volatile("" : "+r"(x)::"memory"); }
FN void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }

FN void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

FN void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}
