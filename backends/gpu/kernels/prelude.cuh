// The dialect, for CUDA. Compile with -fmad=false, and with KERNEL_NAME defined as the entry point's name.
#pragma once

// For a C++ compiler, tests/emulator/prelude.cuh stands in for these.
#ifdef __CUDACC__
#include <cuda_fp16.h>

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/ptx.cuh"
#include "backends/gpu/kernels/vectors.cuh"
#endif

#define INOUT(type) type&
#define UNROLL _Pragma("unroll")
#define KEEP_ROLLED _Pragma("unroll 1")

#define LANES 32
#define THREAD int(threadIdx.x & 1023u)  // or the compiler allows for a sign in every division
#define GROUP_X int(blockIdx.x)
#define GROUP_Y int(blockIdx.y)
#define GROUP_Z int(blockIdx.z)
#define GROUPS_X int(gridDim.x)
#define GROUPS_Y int(gridDim.y)
#define GROUPS_Z int(gridDim.z)

FN vec4 max(vec4 a, vec4 b) { return vec4(fmaxf(a.x, b.x), fmaxf(a.y, b.y), fmaxf(a.z, b.z), fmaxf(a.w, b.w)); }
FN vec4 exp2(vec4 a) { return vec4(exp2f(a.x), exp2f(a.y), exp2f(a.z), exp2f(a.w)); }
FN vec4 exp(vec4 a) { return vec4(expf(a.x), expf(a.y), expf(a.z), expf(a.w)); }
// The very bits of 1 / x from 1 to 2^120, without the branches that the other cases need.
FN float reciprocal(float x) {
    float rough = rough_reciprocal(x);
    return fmaf(rough, -fmaf(x, rough, -1.0f), rough);
}
FN float inversesqrt(float x) { return rsqrtf(x); }
FN float roundEven(float x) { return rintf(x); }
FN uint floatBitsToUint(float x) { return __float_as_uint(x); }
FN float uintBitsToFloat(uint x) { return __uint_as_float(x); }

template <class T>
FN T shuffle_xor(T x, int mask) {
    return __shfl_xor_sync(0xFFFFFFFFu, x, mask);
}
FN void sync_group() { __syncthreads(); }

// Without the hint, an address made from an integer gets the slower generic loads.
template <class T>
FN T* global_at(Address address, int i) {
    T* pointer = reinterpret_cast<T*>(address) + i;
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

#define LOADABLE(T)                                                             \
    FN T load_##T(Address address, int i) { return *global_at<T>(address, i); } \
    FN void store_##T(Address address, int i, T value) { *global_at<T>(address, i) = value; }
LOADABLE(int)
LOADABLE(uint)
LOADABLE(float)
LOADABLE(Address)
LOADABLE(vec2)
LOADABLE(uvec2)
LOADABLE(vec4)
LOADABLE(uvec4)

FN uint stream_uint(Address address, int i) { return __ldg(global_at<uint>(address, i)); }
FN uvec2 stream_uvec2(Address address, int i) {
    const uint2 v = __ldg(global_at<uint2>(address, i));
    return uvec2(v.x, v.y);
}
FN uvec4 stream_uvec4(Address address, int i) {
    const uint4 v = __ldg(global_at<uint4>(address, i));
    return uvec4(v.x, v.y, v.z, v.w);
}

FN void prefetch(Address address, int i) { prefetch_line(global_at<float>(address, i)); }

FN uint atomicAdd(uint& cell, uint value) { return atomicAdd(&cell, value); }
FN uint atomicMax(uint& cell, uint value) { return atomicMax(&cell, value); }

FN int dot4(uint a, uint b, int sum) { return __dp4a(int(a), int(b), sum); }

FN vec2 unpack_halves(uint bits) {
    return vec2(__half2float(__ushort_as_half(bits & 0xFFFFu)), __half2float(__ushort_as_half(bits >> 16)));
}
FN uint pack_halves(float low, float high) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | uint(pair.y) << 16;
}
FN uint pack_roughly(float low, float high) { return pack_halves(low, high); }
