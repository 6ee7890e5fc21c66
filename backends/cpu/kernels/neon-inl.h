// Arm's dot products. They load four quads of an input row at once, and multiply by one lane at a time.
#if defined(REPRISE_NEON_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_NEON_INL_H
#undef REPRISE_NEON_INL_H
#else
#define REPRISE_NEON_INL_H
#endif

#include "backends/cpu/kernels/spans-inl.h"

#if HWY_ARCH_ARM_A64

#include "platform/os.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline bool has_sdot() {
    static const bool found = os::cpu_has_sdot();
    return found;
}

// Adds to each lane of `sum` the dot product of its four codes with the four inputs in lane kLane. Both ways are exact,
// so every Arm CPU gives the same bits.
template <bool kByteDot, int kLane>
HWY_INLINE void add_quad(Ints& sum, Ints codes, Ints inputs) {
    if constexpr (kByteDot) {
        // Highway uses sdot only on CPUs that also have bf16, and never in this form.
        asm(".arch_extension dotprod\n\tsdot %0.4s, %1.16b, %2.4b[%3]"
            : "+w"(sum.raw)
            : "w"(codes.raw), "w"(inputs.raw), "i"(kLane));
    } else {
        // Inputs are never -128, so two products fit 16 bits.
        const int8x16_t w = vreinterpretq_s8_s32(codes.raw);
        const int8x16_t x = vreinterpretq_s8_s32(vdupq_laneq_s32(inputs.raw, kLane));
        sum.raw = vpadalq_s16(sum.raw, vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x)));
    }
}

// Adds the exact integer dot products of one group to `dots`.
template <PanelLayout kLayout, bool kByteDot, int kRows, class Span>
HWY_INLINE void dot_group(const Span& span, int group, const uint8_t* inputs, Ints (&dots)[kRows][2]) {
    constexpr int kRecordBytes = input_format(kLayout).record_bytes();
    constexpr int kQuads = kLayout.quads();
    REPRISE_UNROLL
    for (int first = 0; first < kQuads; first += 4) {
        Ints codes[4][2];
        REPRISE_UNROLL
        for (int i = 0; i < 8; ++i) codes[i / 2][i % 2] = span.codes(group * kQuads + first + i / 2, i % 2);
        REPRISE_UNROLL
        for (int row = 0; row < kRows; ++row) {
            const Ints x = hn::BitCast(di, hn::LoadU(du8, inputs + row * kRecordBytes + 4 * first));
            REPRISE_UNROLL
            for (int half = 0; half < 2; ++half) {
                add_quad<kByteDot, 0>(dots[row][half], codes[0][half], x);
                add_quad<kByteDot, 1>(dots[row][half], codes[1][half], x);
                add_quad<kByteDot, 2>(dots[row][half], codes[2][half], x);
                add_quad<kByteDot, 3>(dots[row][half], codes[3][half], x);
            }
        }
    }
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
#endif
