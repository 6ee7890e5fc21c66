// A kernel's entry point and its shared memory, for nvcc.
#pragma once

#include "backends/cuda/kernel_table.h"

// How many workgroups a multiprocessor must have the registers for.
#ifndef RESIDENT_GROUPS
#define RESIDENT_GROUPS 1
#endif

#ifndef DYNAMIC_SHARED_BYTES
#define DYNAMIC_SHARED_BYTES 0
#endif

// A kernel that has something to do first calls await_earlier_launches() itself, in every thread.
#ifndef AWAITS_BY_ITSELF
#define AWAITS_BY_ITSELF false
#endif

#define SHARED static __shared__
// The one array that may take shared memory past 48 KiB. It is DYNAMIC_SHARED_BYTES long.
#define DYNAMIC_SHARED(T, name) extern __shared__ __align__(128) T name[]

// KERNEL_NAME is reprise_ and then the name in the list of kernels.
#define TEXT_OF(name) #name
#define DEFINE_KERNEL(name, Params, threads)                                                                        \
    static __device__ __forceinline__ void kernel_body(const Params& p);                                            \
    extern "C" __global__ void __launch_bounds__(threads, RESIDENT_GROUPS) name(const __grid_constant__ Params p) { \
        if (!AWAITS_BY_ITSELF) await_earlier_launches();                                                            \
        kernel_body(p);                                                                                             \
    }                                                                                                               \
    extern "C" const reprise::cuda::Kernel name##_entry{TEXT_OF(name) + 8, (const void*)name, threads,              \
                                                        DYNAMIC_SHARED_BYTES};                                      \
    static __device__ __forceinline__ void kernel_body(const Params& p)
#define NAMED_KERNEL(name, Params, threads) DEFINE_KERNEL(name, Params, threads)
#define KERNEL(Params, threads) NAMED_KERNEL(KERNEL_NAME, Params, threads)
