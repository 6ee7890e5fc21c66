// The language of the kernels: what GLSL and CUDA C++ have in common, and a prelude for each that supplies the rest.
//
//   KERNEL(Params, threads) { ... }   the entry point, last in its file; the parameters are `p`
//   FN, INOUT(type), SHARED, UNROLL   a function, a reference parameter, a workgroup's variable, a loop to unroll
//   KEEP_ROLLED                       a loop not to unroll
//   THREAD, GROUP_X/Y/Z, GROUPS_X/Y/Z indices and counts, as ints
//   LANES, LANE, WAVE                 a wave has 4 to 64 threads, and a workgroup is a multiple of 64
//   sync_group()                      a barrier that orders shared memory; in GLSL it does not order global memory
//   shuffle_xor                       of a float, int or uint; the whole wave must take part
//   load_T(address, i), store_T       element i, for T in int, uint, float, Address, vec2, vec4, uvec2, uvec4
//   LOADABLE(Struct)                  declares load_Struct(address, i)
//   stream_T                          a load of weights, which no launch writes and each reads once
//   prefetch(address, i)              a hint that float i will soon be read
//   atomicAdd, atomicMax              on a shared uint
//   reciprocal(x)                     1 / x, for x from 1 to 2^120
//   dot4(a, b, sum)                   of four signed bytes
//   pack_halves, unpack_halves        two 16-bit floats in a uint, rounded to nearest even
//   pack_roughly                      the same, rounded as is quickest: AMD truncates
//
// Vectors, conversions and maths are spelled as in GLSL, without swizzles. Float literals end in f. Neither compiler
// fuses or reorders arithmetic, so fma() is written out.
#ifdef __cplusplus
#include "backends/gpu/kernels/prelude.cuh"
#else
#include "backends/gpu/kernels/prelude.glsl"
#endif

LOADABLE(Pass)
LOADABLE(RowInfo)
LOADABLE(SequenceInfo)
LOADABLE(SaveInfo)
LOADABLE(CopyInfo)

#define LANE (THREAD & (LANES - 1))
#define WAVE (THREAD / LANES)
#define INFINITE uintBitsToFloat(0x7F800000u)

// Over aligned teams of `width` lanes, a power of two. Every lane gets the same bits.
FN float team_sum(float x, int width) {
    UNROLL for (int step = 1; step < LANES; step *= 2) {
        if (step < width) x += shuffle_xor(x, step);
    }
    return x;
}

FN float wave_sum(float x) { return team_sum(x, LANES); }

FN float wave_max(float x) {
    UNROLL for (int step = 1; step < LANES; step *= 2) x = max(x, shuffle_xor(x, step));
    return x;
}

FN bool is_finite(float x) { return (floatBitsToUint(x) & 0x7F800000u) != 0x7F800000u; }

FN Address offset_by(Address base, int index, int bytes) { return base + Address(uint(index)) * Address(uint(bytes)); }
