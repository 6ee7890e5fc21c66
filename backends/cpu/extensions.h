#pragma once

namespace reprise::cpu {

// What the AVX-512 kernels use beyond their instruction set. Both hold on AMD's CPUs from Zen 4 on.
struct Extensions {
    // Vector additions have ports of their own, so they are free beside multiplications. This changes no bits.
    bool spare_adders = false;
    // The dot product of bf16 pairs is twice as fast as an fma. On Intel's CPUs it is no faster.
    bool bf16_dot = false;
};

// This CPU's. They may be turned off before a backend is made.
inline Extensions& extensions() {
#if defined(__x86_64__)
    static Extensions own{__builtin_cpu_is("amd") != 0,
                          __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16")};
#else
    static Extensions own;
#endif
    return own;
}

}  // namespace reprise::cpu
