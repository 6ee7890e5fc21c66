// The dot products of one group of a panel with a tile's rows, for every CPU but Arm's. All are exact.
#if defined(REPRISE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_DOTS_INL_H
#undef REPRISE_DOTS_INL_H
#else
#define REPRISE_DOTS_INL_H
#endif

#include "backends/cpu/kernels/pin-inl.h"
#include "backends/cpu/kernels/staging-inl.h"
#include "backends/weights/file_block.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A word of a row's record, in every lane.
template <PanelLayout kLayout>
HWY_INLINE Ints record_word(const uint8_t* first_row, int row, int word = 0) {
    constexpr int kRecordBytes = input_format(kLayout).record_bytes();
    return hn::Set(di, read_at<int32_t>(first_row + row * kRecordBytes + 4 * word));
}

#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL

// Adds the products to `dots`, times the group's multiplier where a block has several.
template <PanelLayout kLayout, bool kByteDot, int kRows, class Span>
HWY_INLINE void dot_group(const Span& span, int group, const uint8_t* inputs, const uint8_t* starts,
                          Ints (&dots)[kRows][2]) {
    constexpr int kQuads = kLayout.quads();
    constexpr int kShortQuads = short_quads(kLayout);
    constexpr bool kHasOffset = code_offset(kLayout) != 0;
    const auto products = [&](Ints codes, int quad, int half, Ints x) REPRISE_INLINE_LAMBDA {
        auto factors = hn::BitCast(di8, x);
        if constexpr (Span::kForm == Form::kMagnitudes) {
            factors = hn::Xor(factors, hn::BitCast(di8, span.signs(quad, half)));
        } else if constexpr (fills_byte(kLayout)) {
            factors = hn::IfNegativeThenNegOrUndefIfZero(hn::BitCast(di8, codes), factors);
            codes = hn::BitCast(di, hn::Abs(hn::BitCast(di8, codes)));
        }
        return hn::SatWidenMulPairwiseAdd(di16, hn::BitCast(du8, codes), factors);
    };
    hn::VFromD<decltype(di16)> shorts[kRows][2];
    REPRISE_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
        const int index = group * kQuads + quad;
        Ints codes[2] = {span.codes(index, 0), span.codes(index, 1)};
        pin(codes[0]);
        pin(codes[1]);
        REPRISE_UNROLL
        for (int row = 0; row < kRows; ++row) {
            const Ints x = record_word<kLayout>(inputs, row, quad);
            REPRISE_UNROLL
            for (int half = 0; half < 2; ++half) {
                auto& sum = shorts[row][half];
                const auto pairs = products(codes[half], index, half, x);
                if (quad % kShortQuads != 0) {
                    sum = hn::Add(sum, pairs);
                } else if (kHasOffset) {
                    sum = hn::Add(hn::BitCast(di16, record_word<kLayout>(starts, row, quad / kShortQuads)), pairs);
                } else {
                    sum = pairs;
                }
                pin(sum);
                if ((quad + 1) % kShortQuads != 0) continue;
                auto multiplier = hn::Set(di16, 1);
                if constexpr (kLayout.groups() > 1) multiplier = hn::BitCast(di16, span.multiplier(group, half));
                Ints& dot = dots[row][half];
                dot = hn::Add(dot, hn::WidenMulPairwiseAdd(di, sum, multiplier));
                if constexpr (Span::kForm == Form::kMagnitudes) {
                    if (quad == 0) dot = hn::Add(dot, span.start(group, half));
                }
                if (kShortQuads < kQuads) pin(dot);
            }
        }
    }
}

#elif !HWY_ARCH_ARM_A64

HWY_INLINE void add_quad(Ints& sum, Ints codes, Ints inputs) {
#if HWY_ARCH_X86
    // Given the intrinsic, GCC copies each sum to another register and back.
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(inputs.raw));
#else
    sum = hn::SumOfMulQuadAccumulate(di, hn::BitCast(di8, codes), hn::BitCast(di8, inputs), sum);
#endif
}

// Adds the products to `dots`.
template <PanelLayout kLayout, bool kByteDot, int kRows, class Span>
HWY_INLINE void dot_group(const Span& span, int group, const uint8_t* inputs, Ints (&dots)[kRows][2]) {
    constexpr int kQuads = kLayout.quads();
    const auto plus = [](Ints a, Ints b)
                          HWY_ATTR { return hn::BitCast(di, hn::Add(hn::BitCast(di8, a), hn::BitCast(di8, b))); };
    REPRISE_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
        const bool winograd = Span::kForm == Form::kWinograd && quad % 4 >= kWinogradQuad;
        if (winograd && quad % 2 == 1) continue;
        const int index = group * kQuads + quad;
        const Ints codes[2] = {span.codes(index, 0), span.codes(index, 1)};
        const Ints next[2] = {span.codes(index + winograd, 0), span.codes(index + winograd, 1)};
        REPRISE_UNROLL
        for (int row = 0; row < kRows; ++row) {
            const Ints x = record_word<kLayout>(inputs, row, quad);
            REPRISE_UNROLL
            for (int half = 0; half < 2; ++half) {
                if (winograd) {
                    add_quad(dots[row][half], plus(x, next[half]),
                             plus(record_word<kLayout>(inputs, row, quad + 1), codes[half]));
                } else {
                    add_quad(dots[row][half], codes[half], x);
                }
            }
        }
    }
}

#endif

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
