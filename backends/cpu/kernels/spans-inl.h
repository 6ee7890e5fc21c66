// Unpacks the spans of a panel into byte codes and their scales.
#if defined(REPRISE_SPANS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_SPANS_INL_H
#undef REPRISE_SPANS_INL_H
#else
#define REPRISE_SPANS_INL_H
#endif

#include "backends/cpu/kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// What a span's codes are.
enum class Form : uint8_t {
    kPlain,       // each is code_offset() more than what it stands for
    kMagnitudes,  // with their signs apart
    kWinograd,    // see winograd-inl.h
};

// Reads one span of a block where it lies. Its quads and groups count from the span's first.
template <PanelLayout kLayout>
class PackedSpan {
public:
    using Block = std::conditional_t<kLayout.has_codebook(), CodebookBlock<kLayout>, PanelBlock>;
    static constexpr int kBlockBytes = kLayout.block_bytes() * kPanelRows;
    static constexpr Form kForm = Form::kPlain;

    HWY_INLINE PackedSpan(const Block& block, int index) : block_(block), index_(index) {
        if constexpr (kLayout.has_codebook()) {
            look_up_nibbles(0);
            look_up_nibbles(1);
        }
    }

    [[nodiscard]] static HWY_INLINE Floats block_scale(const Block& block, int half) {
        if constexpr (kLayout.exponent_scale) {
            // 2^(e - 128). The second form serves the two that are subnormal.
            const Ints e = promoted<uint8_t>(block, 0, half);
            return hn::BitCast(df, hn::Max(hn::ShiftLeft<23>(hn::Sub(e, hn::Set(di, 1))),
                                           hn::ShiftLeft<21>(hn::Add(e, hn::Set(di, 1)))));
        } else {
            const Floats whole = load_floats(block.template field<hwy::float16_t>(0, half));
            return kLayout.scale_divisor == 1 ? whole : hn::Mul(whole, hn::Set(df, 1.0F / kLayout.scale_divisor));
        }
    }

    [[nodiscard]] static HWY_INLINE Floats block_min(const Block& block, int half) {
        return load_floats(block.template field<hwy::float16_t>(2, half));
    }

    // The mins of two of the block's groups, as int16 in units of the block's.
    [[nodiscard]] static HWY_INLINE Ints min_pair(const Block& block, int pair, int half) {
        return hn::Or(block_integer(block, kLayout.mins_at(), 2 * pair, half),
                      hn::ShiftLeft<16>(block_integer(block, kLayout.mins_at(), 2 * pair + 1, half)));
    }

    // A group's scale in units of the block's: twice as an int16 where those are summed, and otherwise a float's bits.
    [[nodiscard]] HWY_INLINE Ints multiplier(int group, int half) const {
        Ints multiplier;
        if constexpr (kLayout.has_codebook()) {
            multiplier = hn::Or(hn::ShiftLeft<1>(odd_level(group, half)), hn::Set(di, 1));
        } else {
            multiplier = group_integer(kLayout.scales_at(), group, half);
        }
        return kSumsShorts ? hn::BitCast(di, hn::DupEven(hn::BitCast(di16, multiplier)))
                           : hn::BitCast(di, hn::ConvertTo(df, multiplier));
    }

    [[nodiscard]] HWY_INLINE Ints codes(int quad, int half) const {
        const Ints codes = stored_codes(quad, half);
        if constexpr (kLayout.has_levels()) {
            const auto levels = hn::LoadDup128(di8, kLayout.level_values());
            const auto offset = hn::BitCast(di8, hn::Set(du8, kOffset));
            return hn::TableLookupBytes(hn::BitCast(di, hn::Add(levels, offset)), codes);
        } else if constexpr (folds_scales(kLayout)) {
            // Every result fits its byte, so two can be worked out in one 16-bit number.
            const auto scale =
                hn::DupEven(hn::BitCast(di16, group_integer(kLayout.scales_at(), quad / kLayout.quads(), half)));
            const auto product = hn::Mul(hn::BitCast(di16, codes), scale);
            if constexpr (kLayout.offset == 0) return hn::BitCast(di, product);
            const auto rest =
                hn::Sub(hn::Set(di16, 0x0101 * kOffset), hn::Mul(scale, hn::Set(di16, 0x0101 * kLayout.offset)));
            return hn::BitCast(di, hn::Add(product, rest));
        } else {
            return kOffset == kLayout.offset ? codes : hn::Xor(codes, each_byte(0x80));
        }
    }

private:
    static constexpr int kOffset = code_offset(kLayout);  // or clang would work it out for every quad

    static HWY_INLINE Ints each_byte(uint8_t value) { return hn::BitCast(di, hn::Set(du8, value)); }
    static HWY_INLINE Ints shift_left(Ints x, int bits) {
        return bits >= 0 ? hn::ShiftLeftSame(x, bits) : hn::ShiftRightSame(x, -bits);
    }

    template <class Byte>
    [[nodiscard]] static HWY_INLINE Ints promoted(const Block& block, int at, int half) {
#if HWY_ARCH_ARM_A64
        // Arm widens in two steps, and the halves can share the first.
        const auto both =
            hn::PromoteTo(di16, hn::LoadU(hn::Rebind<Byte, decltype(di16)>(), block.template field<Byte>(at, 0)));
        return half == 0 ? hn::PromoteLowerTo(di, both) : hn::PromoteUpperTo(di, both);
#else
        return hn::PromoteTo(di, hn::LoadU(hn::Rebind<Byte, decltype(di)>(), block.template field<Byte>(at, half)));
#endif
    }

    [[nodiscard]] static HWY_INLINE Ints block_integer(const Block& block, int at, unsigned number, int half) {
        if constexpr (!kLayout.has_nibble_scales()) return promoted<int8_t>(block, at + number, half);
        return hn::And(hn::ShiftRightSame(promoted<uint8_t>(block, at + number / 2, half), number % 2 * 4),
                       hn::Set(di, 15));
    }

    [[nodiscard]] HWY_INLINE Ints group_integer(int at, int group, int half) const {
        return block_integer(block_, at, kLayout.scale_nibble(index_ * kLayout.span_groups() + group), half);
    }

    // Half of the group's odd integer, rounded down.
    [[nodiscard]] HWY_INLINE Ints odd_level(int group, int half) const {
        if (kLayout.hides_scale() && group == 0)
            return hn::And(hn::Or(parities_[half], hn::ShiftRight<15>(parities_[half])), hn::Set(di, 15));
        const Ints nibble = group_integer(kLayout.scales_at(), group, half);
        return kLayout.sign_columns == 32 ? hn::And(nibble, hn::Set(di, 7)) : nibble;
    }

    [[nodiscard]] HWY_INLINE Ints stored_codes(int quad, int half) const {
        constexpr int kLowBits = kLayout.low_bits();
        constexpr int kQuads = kLayout.word_quads();
        const Ints bits = kLayout.has_codebook() ? nibbles_[half][quad / 2]
                                                 : block_.word(kLayout.span_at(index_) + quad / kQuads * 4, half);
        if constexpr (kLowBits == 8) return bits;
        const int shift = quad % kQuads * kLowBits;
        // Arm can shift bytes, which leaves nothing above their topmost codes.
        const Ints low = HWY_ARCH_ARM_A64 && shift + kLowBits == 8
                             ? hn::BitCast(di, hn::ShiftRightSame(hn::BitCast(du8, bits), shift))
                             : hn::And(hn::ShiftRightSame(bits, shift), each_byte((1 << kLowBits) - 1));
        if constexpr (kLayout.high_bits() == 0) return low;
        const Ints high =
            shift_left(block_.word(kLayout.last_word_at(index_), half), kLowBits - quad * kLayout.high_bits());
        return hn::OrAnd(low, high, each_byte((1 << kLayout.bits) - (1 << kLowBits)));
    }

    // The sign bits of two quads, on top of their nibbles and amid other bits.
    [[nodiscard]] HWY_INLINE Ints signs(int pair, int half) const {
        if constexpr (kLayout.sign_columns == 32) {
            return hn::VecFromMask(di, hn::TestBit(group_integer(kLayout.scales_at(), 0, half), hn::Set(di, 8)));
        } else if constexpr (kLayout.sign_columns == 8) {
            const auto bits = hn::BitCast(di16, block_.word(kLayout.shared_signs_at(), half));
            return hn::BitCast(di, hn::BroadcastSignBit(hn::ShiftLeftSame(bits, 15 - 2 * index_ - pair / 2)));
        } else {
            const Ints bits = block_.word(kLayout.last_word_at(index_), half);
            return hn::ShiftLeftSame(kLayout.hides_scale() ? hn::Xor(bits, parities_[half]) : bits, 3 - pair);
        }
    }

    // Leaves the words that a plain 4-bit type would have.
    HWY_INLINE void look_up_nibbles(int half) {
        if constexpr (kLayout.hides_scale()) {
            Ints bits = block_.word(kLayout.last_word_at(index_), half);
            bits = hn::Xor(bits, hn::ShiftRight<8>(bits));
            bits = hn::Xor(bits, hn::ShiftRight<4>(bits));
            parities_[half] = hn::And(hn::Xor(bits, hn::ShiftRight<1>(bits)), hn::Set(di, 0x00050005));
        }
        Ints* words = nibbles_[half];
        constexpr int kIndexWords = kLayout.span_index_words();
        REPRISE_UNROLL
        for (int i = 0; i < kIndexWords; ++i) {
            const EntryPairs pairs = block_.entries(index_ * kIndexWords + i, half);
            words[2 * i] = hn::BitCast(di, pairs.even);
            words[2 * i + 1] = hn::BitCast(di, pairs.odd);
        }
        REPRISE_UNROLL
        for (int i = kIndexWords == 1 ? 3 : -1; i >= 0; --i)
            words[i] = hn::And(hn::ShiftRightSame(words[i / 2], i % 2 * 2), each_byte(0x33));
        REPRISE_UNROLL
        for (int i = 0; i < 4; ++i) words[i] = hn::OrAnd(words[i], signs(i, half), each_byte(0x88));
    }

    const Block& block_;
    int index_;
    Ints nibbles_[2][4];
    Ints parities_[2];
};

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
