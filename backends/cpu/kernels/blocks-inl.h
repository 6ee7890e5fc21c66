// Reads a block of a panel, and looks up its codebook for every row of a vector.
#if defined(REPRISE_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_BLOCKS_INL_H
#undef REPRISE_BLOCKS_INL_H
#else
#define REPRISE_BLOCKS_INL_H
#endif

#include <array>
#include <bit>

#include "backends/cpu/kernels/tile_shapes-inl.h"
#include "backends/cpu/panel_layout.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// An entry with its even columns in the low byte, and neighbouring quads in neighbouring nibbles.
constexpr uint32_t arranged(uint32_t entry, int columns) {
    const int bits = 16 / columns;
    uint32_t result = 0;
    for (int col = 0; col < columns; ++col)
        result |= (entry >> col * bits & ((1U << bits) - 1)) << (col % 2 * 8 + col / 2 % 2 * 4 + col / 4 * 2);
    return result;
}

// Each arranged entry, shifted left by kShift, or right if that is negative.
template <Codebook kCodebook, class T, int kShift>
alignas(64) inline constexpr auto kEntries = [] {
    std::array<T, entries_of(kCodebook).size()> table{};
    for (size_t i = 0; i < table.size(); ++i) {
        const uint32_t entry = arranged(entries_of(kCodebook)[i], QuantLayout{.codebook = kCodebook}.entry_columns());
        table[i] = static_cast<T>(std::rotl(entry, kShift));
    }
    return table;
}();

// Reads the fields of one block of a panel. `half` picks the first or second vector of rows.
class PanelBlock {
public:
    explicit HWY_INLINE PanelBlock(const uint8_t* bytes) : bytes_(bytes) {}

    template <class T>
    [[nodiscard]] HWY_INLINE const T* field(int at, int half) const {
        return reinterpret_cast<const T*>(bytes_ + at * kPanelRows) + half * kLanes;
    }

    [[nodiscard]] HWY_INLINE Ints word(int at, int half) const { return hn::LoadU(di, field<int32_t>(at, half)); }

private:
    const uint8_t* bytes_;
};

// For a word of four indices, two entries in each row's word: those of its even bytes, and those of its odd ones.
struct EntryPairs {
    Bytes even;
    Bytes odd;
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL

// One permute looks up 64 bytes among 128, and each further bit of the index picks between two results.
template <int kBits>
HWY_INLINE Bytes permute(const uint8_t* table, Bytes indices, const hn::MFromD<decltype(du8)>* upper) {
    if constexpr (kBits == 7) {
        return hn::TwoTablesLookupLanes(hn::Load(du8, table), hn::Load(du8, table + 64),
                                        hn::Indices512<uint8_t>{indices.raw});
    } else {
        return hn::IfThenElse(upper[kBits - 8], permute<kBits - 1>(table + (1 << (kBits - 1)), indices, upper),
                              permute<kBits - 1>(table, indices, upper));
    }
}

template <PanelLayout kLayout>
class CodebookBlock : public PanelBlock {
public:
    explicit HWY_INLINE CodebookBlock(const uint8_t* bytes) : PanelBlock(bytes) {}

    [[nodiscard]] HWY_INLINE EntryPairs entries(unsigned index_word, int half) const {
        constexpr int kPlanes = kLayout.planes();
        const Bytes indices = hn::BitCast(du8, word(kLayout.index_word_at(index_word), half));
        const Bytes bit = hn::Set(du8, static_cast<uint8_t>(1 << index_word % 8));
        hn::MFromD<decltype(du8)> upper[kPlanes + 1] = {hn::TestBit(indices, hn::Set(du8, 0x80))};
        REPRISE_UNROLL
        for (int i = 0; i < kPlanes; ++i)
            upper[i + 1] = hn::TestBit(hn::BitCast(du8, word(kLayout.plane_at(i, index_word), half)), bit);
        const Bytes low = permute<8 + kPlanes>(kEntries<kLayout.codebook, uint8_t, 0>.data(), indices, upper);
        const Bytes high = permute<8 + kPlanes>(kEntries<kLayout.codebook, uint8_t, -8>.data(), indices, upper);
        return {hn::InterleaveEven(du8, low, high), hn::InterleaveOdd(du8, low, high)};
    }
};

#else

// Without such permutes, scalar loads take a third less time than gathers or inserts. They do a whole block first,
// since a vector load must wait for recent small stores.
template <PanelLayout kLayout>
class CodebookBlock : public PanelBlock {
public:
    explicit HWY_NOINLINE CodebookBlock(const uint8_t* bytes) : PanelBlock(bytes) {
        constexpr int kPlanes = kLayout.planes();
        for (int i = 0; i < 2 * kWords; ++i) {
            const unsigned index_word = i / 2;
            Ints high = hn::Zero(di);
            REPRISE_UNROLL
            for (int plane = kPlanes - 1; plane >= 0; --plane) {
                const Ints bits = hn::ShiftRightSame(word(kLayout.plane_at(plane, index_word), i % 2), index_word % 8);
                high = hn::OrAnd(hn::Add(high, high), bits, hn::Set(di, 0x01010101));
            }
            const Bytes low = hn::BitCast(du8, word(kLayout.index_word_at(index_word), i % 2));
            auto* to = reinterpret_cast<uint8_t*>(pairs_ + i * kWordPairs);
            hn::Store(hn::InterleaveEven(du8, low, hn::BitCast(du8, high)), du8, to);
            hn::Store(hn::InterleaveOdd(du8, low, hn::BitCast(du8, high)), du8, to + sizeof(Bytes));
        }
        // Loads bound this loop, so one fetches four indices, and a second table spares the shifts.
        const uint32_t* lower = kEntries<kLayout.codebook, uint32_t, 0>.data();
        const uint32_t* upper = kEntries<kLayout.codebook, uint32_t, 16>.data();
        REPRISE_UNROLL
        for (int i = 0; i < 2 * kWords * kWordPairs; i += 2) {
            uint64_t indices = 0;
            hwy::CopyBytes<sizeof indices>(pairs_ + i, &indices);
            REPRISE_UNROLL
            for (int j = 0; j < 2; ++j, indices >>= 32) {
                uint32_t pair = lower[indices & 0xFFFF] | upper[static_cast<uint32_t>(indices) >> 16];
                asm("" : "+r"(pair));  // or compilers vectorise this
                pairs_[i + j] = pair;
            }
        }
    }

    [[nodiscard]] HWY_INLINE EntryPairs entries(unsigned index_word, int half) const {
        const auto* from = reinterpret_cast<const uint8_t*>(pairs_ + (2 * index_word + half) * kWordPairs);
        return {hn::Load(du8, from), hn::Load(du8, from + sizeof(Bytes))};
    }

private:
    static constexpr int kWords = kLayout.spans() * kLayout.span_index_words();
    static constexpr int kWordPairs = 2 * kLanes;

    alignas(64) uint32_t pairs_[2 * kWords * kWordPairs];
};

#endif

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
