// Winograd's inner product (1968) takes one multiplication for two terms:
//   (x1 + w2) * (x2 + w1) = x1 * w1 + x2 * w2 + x1 * x2 + w1 * w2
// The third term depends only on the input and the fourth only on the weights, so each is worked out once, and taken
// off the start of the sum. All is in integers, so the result is exactly the plain one. It pays where additions are
// free, and most when every other pair of quads is multiplied in this way.
#if defined(REPRISE_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_WINOGRAD_INL_H
#undef REPRISE_WINOGRAD_INL_H
#else
#define REPRISE_WINOGRAD_INL_H
#endif

#include "backends/cpu/kernels/tile_shapes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Of every four quads, this one and the next are a pair.
inline constexpr int kWinogradQuad = 2;

// With weights of 0 to 15 and inputs within 120, these make x2 + w1 a signed byte, and x1 + w2 an unsigned one.
inline constexpr int8_t kSignedBias = -8;
inline constexpr int8_t kUnsignedBias = 120;

HWY_INLINE Ints biased(Ints quads, int8_t bias) {
    return hn::BitCast(di, hn::Add(hn::BitCast(di8, quads), hn::Set(di8, bias)));
}

// The product of one side alone: of w1 and w2, or of x2 and x1. The two sides count the biases' own product twice.
HWY_INLINE Ints winograd_term(Ints in_signed, Ints in_unsigned) {
    return hn::SumOfMulQuadAccumulate(di, hn::BitCast(du8, biased(in_unsigned, kUnsignedBias)),
                                      hn::BitCast(di8, biased(in_signed, kSignedBias)), hn::Zero(di));
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
