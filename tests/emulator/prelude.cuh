// What nvcc gives a kernel, and entry.cuh, for a C++ compiler. This comes before the kernel's own file.
// Compile with KERNEL_NAME defined as its name in the list of kernels.
#pragma once

#include "tests/emulator/machine.h"
#include "tests/emulator/ptx.cuh"
#include "tests/emulator/vectors.cuh"

#define TEXT_OF(name) #name
#define NAME_OF(name) TEXT_OF(name)

// A kernel's shared variables make up a section, whose bounds the linker gives.
#define SHARED_SECTION "shared_" NAME_OF(KERNEL_NAME)
extern char shared_begin[] asm("__start_" SHARED_SECTION);
extern char shared_end[] asm("__stop_" SHARED_SECTION);
#define SHARED static __attribute__((used, section(SHARED_SECTION)))
#define DYNAMIC_SHARED(T, name) SHARED T name[DYNAMIC_SHARED_BYTES / sizeof(T)] __attribute__((aligned(128)))
SHARED char so_that_there_is_a_section;

// The function has the kernel's name, for debuggers and profilers.
#define DEFINE_KERNEL(name, Params, threads)                                                                        \
    static void name##_kernel(const Params& p);                                                                     \
    static const bool is_added =                                                                                    \
        emulator::add_kernel({#name, [](const void* p) { name##_kernel(*static_cast<const Params*>(p)); }, threads, \
                              shared_begin, shared_end});                                                           \
    static void name##_kernel(const Params& p)
#define NAMED_KERNEL(name, Params, threads) DEFINE_KERNEL(name, Params, threads)
#define KERNEL(Params, threads) NAMED_KERNEL(KERNEL_NAME, Params, threads)

#define threadIdx emulator::thread_index
#define blockIdx emulator::group_index
#define gridDim emulator::group_count

FN void __syncthreads() { emulator::meet_group(); }
FN void __syncwarp() { emulator::meet_warp(emulator::kSyncWarp, nullptr); }

template <class T>
FN T __shfl_xor_sync(uint lanes, T x, int mask) {
    if (lanes != 0xFFFFFFFFu) emulator::fail("only shuffles of a whole warp are emulated");
    emulator::Shuffle shuffle{__builtin_bit_cast(uint, x), mask};
    emulator::meet_warp(emulator::kShuffleXor, &shuffle);
    return __builtin_bit_cast(T, shuffle.value);
}

// Only one thread runs at a time.
FN uint atomicAdd(uint* cell, uint value) { return (*cell += value) - value; }
FN uint atomicMax(uint* cell, uint value) {
    const uint old = *cell;
    *cell = old > value ? old : value;
    return old;
}

// Every load and store of global memory passes here, as a hint to nvcc. A GPU faults on a misaligned one.
template <class T>
FN bool __isGlobal(const T* pointer) {
    if (reinterpret_cast<Address>(pointer) % alignof(T) != 0) emulator::fail("an address is misaligned");
    return true;
}
#define __builtin_assume(condition) void(condition)

using uint2 = uvec2;
using uint4 = uvec4;
template <class T>
FN T __ldg(const T* pointer) {
    return *pointer;
}

FN uint __float_as_uint(float x) { return __builtin_bit_cast(uint, x); }
FN float __uint_as_float(uint x) { return __builtin_bit_cast(float, x); }

struct __half2_raw {
    uint16_t x, y;
};
FN uint16_t __ushort_as_half(uint16_t bits) { return bits; }
FN float __half2float(uint16_t bits) { return emulator::kHalfValues[bits]; }
FN __half2_raw __floats2half2_rn(float low, float high) {
    return {emulator::nearest_half(low), emulator::nearest_half(high)};
}

FN uint __byte_perm(uint low, uint high, uint picks) {
    const uint64_t bytes = uint64_t(high) << 32 | low;
    uint result = 0;
    for (int i = 0; i < 4; ++i) result |= uint(bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

FN int __dp4a(int a, int b, int sum) {
    for (int i = 0; i < 32; i += 8) sum += int8_t(a >> i) * int8_t(b >> i);
    return sum;
}

// The host's exp, log, sin, cos and rsqrt may differ from CUDA's in the last places.
#define expf __builtin_expf
#define exp2f __builtin_exp2f
#define fmaf __builtin_fmaf
#define rintf __builtin_rintf
#define fmaxf max
FN float rsqrtf(float x) { return 1.0f / __builtin_sqrtf(x); }
FN float exp(float x) { return __builtin_expf(x); }
FN float exp2(float x) { return __builtin_exp2f(x); }
FN float log(float x) { return __builtin_logf(x); }
FN float sin(float x) { return __builtin_sinf(x); }
FN float cos(float x) { return __builtin_cosf(x); }
FN float abs(float x) { return __builtin_fabsf(x); }
FN float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

// Of floats, these pass over NaN.
#define MIN_AND_MAX(T)                                     \
    FN T min(T a, T b) { return a < b || b != b ? a : b; } \
    FN T max(T a, T b) { return a > b || b != b ? a : b; }
MIN_AND_MAX(int)
MIN_AND_MAX(uint)
MIN_AND_MAX(float)
