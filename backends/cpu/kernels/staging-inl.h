// Spans that are unpacked once for many tiles, into the form that those multiply fastest.
#if defined(REPRISE_STAGING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_STAGING_INL_H
#undef REPRISE_STAGING_INL_H
#else
#define REPRISE_STAGING_INL_H
#endif

#include "backends/cpu/kernels/spans-inl.h"
#include "backends/cpu/kernels/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Its sums are the very ones that a PackedSpan gives.
template <PanelLayout kLayout, Form kCodeForm>
class StagedSpan {
    using Source = PackedSpan<kLayout>;

    // A field is a word for each row of the panel. A block has its spans' fields, and then its own.
    static constexpr int kQuads = kLayout.span() / 4;
    static constexpr int kGroups = kLayout.span_groups();
    static constexpr int kGroupQuads = kLayout.quads();
    static constexpr int kSignsAt = kQuads;
    static constexpr int kMultipliersAt = kSignsAt + (kCodeForm == Form::kMagnitudes ? kQuads : 0);
    static constexpr int kStartsAt = kMultipliersAt + (kLayout.groups() > 1 && !folds_scales(kLayout) ? kGroups : 0);
    static constexpr int kSpanFields = kStartsAt + (kCodeForm == Form::kPlain ? 0 : kGroups);
    static constexpr int kScaleAt = kLayout.spans() * kSpanFields;
    static constexpr int kMinAt = kScaleAt + 1;
    static constexpr int kMinPairsAt = kMinAt + (kLayout.has_min ? 1 : 0);
    static constexpr int kFields = kMinPairsAt + (kLayout.has_min ? kLayout.groups() / 2 : 0);

public:
    using Block = const uint8_t*;
    static constexpr int kBlockBytes = kFields * kPanelRows * 4;
    static constexpr Form kForm = kCodeForm;
    static_assert(kBlockBytes <= kMostStagedBytes * kLayout.block * kPanelRows);

    HWY_INLINE StagedSpan(Block block, int index) : fields_(block + index * kSpanFields * kPanelRows * 4) {}

    [[nodiscard]] static HWY_INLINE Floats block_scale(Block block, int half) {
        return hn::BitCast(df, field(block, kScaleAt, half));
    }
    [[nodiscard]] static HWY_INLINE Floats block_min(Block block, int half) {
        return hn::BitCast(df, field(block, kMinAt, half));
    }
    [[nodiscard]] static HWY_INLINE Ints min_pair(Block block, int pair, int half) {
        return field(block, kMinPairsAt + pair, half);
    }
    [[nodiscard]] HWY_INLINE Ints multiplier(int group, int half) const {
        return field(fields_, kMultipliersAt + group, half);
    }
    [[nodiscard]] HWY_INLINE Ints codes(int quad, int half) const { return field(fields_, quad, half); }
    // All ones where a code is negative.
    [[nodiscard]] HWY_INLINE Ints signs(int quad, int half) const { return field(fields_, kSignsAt + quad, half); }
    // What makes up for the form in a group's dot product. For magnitudes, it is already times the multiplier.
    [[nodiscard]] HWY_INLINE Ints start(int group, int half) const { return field(fields_, kStartsAt + group, half); }

    static void stage(const uint8_t* HWY_RESTRICT weights, int cols, float* HWY_RESTRICT out) {
        for (int col = 0; col < cols;
             col += kLayout.block, weights += Source::kBlockBytes, out += kFields * kPanelRows) {
            const typename Source::Block block(weights);
            for (int index = 0; index < kLayout.spans(); ++index) {
                const Source span(block, index);
                REPRISE_UNROLL
                for (int i = 0; i < 2 * kGroups; ++i)
                    stage_group(span, i / 2, i % 2, out + index * kSpanFields * kPanelRows + i % 2 * kLanes);
            }
            REPRISE_UNROLL
            for (int half = 0; half < 2; ++half) {
                float* to = out + half * kLanes;
                put(Source::block_scale(block, half), to, kScaleAt);
                if constexpr (kLayout.has_min) {
                    put(Source::block_min(block, half), to, kMinAt);
                    REPRISE_UNROLL
                    for (int pair = 0; pair < kFields - kMinPairsAt; ++pair)
                        put(Source::min_pair(block, pair, half), to, kMinPairsAt + pair);
                }
            }
        }
    }

private:
    [[nodiscard]] static HWY_INLINE Ints field(const uint8_t* fields, int index, int half) {
        return hn::BitCast(di,
                           hn::Load(df, reinterpret_cast<const float*>(fields) + index * kPanelRows + half * kLanes));
    }

    static HWY_INLINE void put(auto vector, float* fields, int index) {
        hn::Store(hn::BitCast(df, vector), df, fields + index * kPanelRows);
    }

    static HWY_INLINE void stage_group(const Source& span, int group, int half, float* to) {
        Ints start = hn::Zero(di);
        REPRISE_UNROLL
        for (int i = 0; i < kGroupQuads; ++i) {
            const int quad = group * kGroupQuads + i;
            Ints codes = span.codes(quad, half);
            if constexpr (kForm == Form::kMagnitudes) {
                // A tile flips the input's bits where it should negate it, which leaves each such product short by |w|.
                const auto signs = hn::BroadcastSignBit(hn::BitCast(di8, codes));
                codes = hn::BitCast(di, hn::Abs(hn::BitCast(di8, codes)));
                const auto shortfall = hn::SatWidenMulPairwiseAdd(di16, hn::BitCast(du8, codes), signs);
                start = hn::BitCast(di, hn::Sub(hn::BitCast(di16, start), shortfall));
                put(signs, to, kSignsAt + quad);
            } else if constexpr (kForm == Form::kWinograd) {
                if (quad % 4 == kWinogradQuad) {
                    const Ints term = winograd_term(codes, span.codes(quad + 1, half));
                    start = hn::Sub(start, hn::Sub(term, hn::Set(di, 4 * kSignedBias * kUnsignedBias)));
                }
                if (quad % 4 >= kWinogradQuad) codes = biased(codes, quad % 2 == 0 ? kSignedBias : kUnsignedBias);
            }
            put(codes, to, quad);
        }
        Ints multiplier = hn::BitCast(di, hn::Set(di16, 1));
        if constexpr (kStartsAt > kMultipliersAt)
            put(multiplier = span.multiplier(group, half), to, kMultipliersAt + group);
        if (kForm == Form::kMagnitudes)
            start = hn::WidenMulPairwiseAdd(di, hn::BitCast(di16, start), hn::BitCast(di16, multiplier));
        if (kForm != Form::kPlain) put(start, to, kStartsAt + group);
    }

    const uint8_t* fields_;
};

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
