// Keeps the sums of a tile in registers.
#if defined(REPRISE_PIN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_PIN_INL_H
#undef REPRISE_PIN_INL_H
#else
#define REPRISE_PIN_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Keeps a sum in a register and in program order. Left alone, compilers regroup integer sums and spill the parts.
template <class Vector>
HWY_INLINE void pin([[maybe_unused]] Vector& vector) {
#if HWY_ARCH_X86
    asm("" : "+v"(vector.raw));
#endif
}

// sum += a * b, in the sum's own register. Given the intrinsic, GCC moves a large tile's sums around and spills some.
template <class Vector>
HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    sum = hwy::HWY_NAMESPACE::MulAdd(a, b, sum);
#endif
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
