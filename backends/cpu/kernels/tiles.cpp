// The innermost loops of a matmul: up to kTileRows input rows against some columns of one panel.
#include <utility>

#include "backends/weights/file_block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint8_t> du8;
constexpr hn::ScalableTag<int8_t> di8;
constexpr hn::ScalableTag<int16_t> di16;

// Reads one block of a panel where it lies. `half` picks the first or second vector of rows.
template <QuantLayout kLayout>
struct PackedBlock {
    static constexpr int kBytes = kLayout.block_bytes() * kPanelRows;
    const uint8_t* bytes;

    [[nodiscard]] HWY_INLINE Floats scale(int group, int half) const {
        return factor(0, kLayout.scale_bytes_at() + group, half);
    }

    [[nodiscard]] HWY_INLINE Floats min(int group, int half) const {
        return factor(2, kLayout.min_bytes_at() + group, half);
    }

    [[nodiscard]] HWY_INLINE Ints codes(int group, int quad, int half) const {
        const int at = kLayout.codes_at() + group * kLayout.group_bytes();
        if constexpr (kLayout.bits == 8) {
            const Ints codes = word(at + 4 * quad, half);
            return kHasVnni ? codes : hn::Xor(codes, each_byte(0x80));
        } else {
            const Ints low = hn::And(hn::ShiftRightSame(word(at + quad / 2 * 4, half), quad % 2 * 4), each_byte(0x0F));
            if constexpr (kLayout.has_levels) {
                const auto levels = hn::BitCast(di, hn::LoadDup128(di8, kIq4Levels));
                return hn::TableLookupBytes(kHasVnni ? hn::Xor(levels, each_byte(0x80)) : levels, low);
            } else if constexpr (kLayout.bits == 4) {
                return low;
            } else {
                const Ints high = word(at + kLayout.group_bytes() - 4, half);
                const int shift = 4 - quad * (kLayout.bits - 4);
                return hn::OrAnd(low, shift >= 0 ? hn::ShiftLeftSame(high, shift) : hn::ShiftRightSame(high, -shift),
                                 each_byte((1 << kLayout.bits) - 16));
            }
        }
    }

private:
    static HWY_INLINE Ints each_byte(uint8_t value) { return hn::BitCast(di, hn::Set(du8, value)); }

    template <class T>
    [[nodiscard]] HWY_INLINE const T* field(int at, int half) const {
        return reinterpret_cast<const T*>(bytes + at * kPanelRows) + half * kLanes;
    }

    [[nodiscard]] HWY_INLINE Ints word(int at, int half) const { return hn::Load(di, field<int32_t>(at, half)); }

    [[nodiscard]] HWY_INLINE Floats factor(int whole_at, int byte_at, int half) const {
        const Floats whole = load_floats(field<hwy::float16_t>(whole_at, half));
        if constexpr (kLayout.groups() == 1) return whole;
        const auto part = hn::LoadU(hn::Rebind<int8_t, decltype(di)>(), field<int8_t>(byte_at, half));
        return hn::Mul(whole, hn::ConvertTo(df, hn::PromoteTo(di, part)));
    }
};

// Reads a block that was unpacked once for many tiles. It yields the very values that PackedBlock does.
template <QuantLayout kLayout>
struct StagedBlock {
    static constexpr int kQuads = kLayout.quads();
    static constexpr int kGroupFields = kQuads + (kLayout.has_min ? 2 : 1);
    static constexpr int kBytes = kLayout.groups() * kGroupFields * kPanelRows * 4;
    const uint8_t* bytes;

    [[nodiscard]] HWY_INLINE Floats scale(int group, int half) const { return field(group, kQuads, half); }
    [[nodiscard]] HWY_INLINE Floats min(int group, int half) const { return field(group, kQuads + 1, half); }
    [[nodiscard]] HWY_INLINE Ints codes(int group, int quad, int half) const {
        return hn::BitCast(di, field(group, quad, half));
    }

    static void stage(const uint8_t* weights, int cols, float* HWY_RESTRICT out) {
        for (int col = 0; col < cols; col += kLayout.block, weights += PackedBlock<kLayout>::kBytes) {
            const PackedBlock<kLayout> block{weights};
            for (int group = 0; group < kLayout.groups(); ++group, out += kGroupFields * kPanelRows) {
                REPRISE_UNROLL
                for (int half = 0; half < 2; ++half) {
                    float* to = out + half * kLanes;
                    REPRISE_UNROLL
                    for (int quad = 0; quad < kQuads; ++quad, to += kPanelRows) {
                        hn::Store(hn::BitCast(df, block.codes(group, quad, half)), df, to);
                    }
                    hn::Store(block.scale(group, half), df, to);
                    if constexpr (kLayout.has_min) hn::Store(block.min(group, half), df, to + kPanelRows);
                }
            }
        }
    }

private:
    [[nodiscard]] HWY_INLINE Floats field(int group, int index, int half) const {
        return hn::Load(
            df, reinterpret_cast<const float*>(bytes) + (group * kGroupFields + index) * kPanelRows + half * kLanes);
    }
};

// Keeps a sum in a register and in program order. Left alone, compilers regroup integer sums and spill the parts.
template <class Vector>
HWY_INLINE void pin([[maybe_unused]] Vector& vector) {
#if HWY_ARCH_X86
    asm("" : "+v"(vector.raw));
#endif
}

// Adds the exact integer dot products of one group to `dots`.
template <QuantLayout kLayout, int kRows, class Block>
HWY_INLINE void dot_group(const Block& block, int group, const int8_t* inputs, Ints (&dots)[kRows][2]) {
    constexpr int kQuads = kLayout.quads();
    // Without a dot product, x86 sums pairs of products in 16 bits. This many quads cannot overflow them.
    constexpr int kShortQuads = fills_byte(kLayout) ? 1 : 128 >> kLayout.bits;
    hn::VFromD<decltype(di16)> shorts[kRows][2];
    REPRISE_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
        const Ints codes[2] = {block.codes(group, quad, 0), block.codes(group, quad, 1)};
        REPRISE_UNROLL
        for (int row = 0; row < kRows; ++row) {
            const auto* four = reinterpret_cast<const uint8_t*>(inputs) + row * kLayout.group + 4 * quad;
            const auto x = hn::BitCast(di8, hn::Set(di, read_at<int32_t>(four)));
            REPRISE_UNROLL
            for (int half = 0; half < 2; ++half) {
                Ints& dot = dots[row][half];
                const auto w = hn::BitCast(di8, codes[half]);
                if constexpr (kHasVnni) {
                    dot = hn::SumOfMulQuadAccumulate(di, hn::BitCast(du8, w), x, dot);
                    pin(dot);
                } else if constexpr (!HWY_ARCH_X86) {
                    dot = hn::SumOfMulQuadAccumulate(di, w, x, dot);
                } else {
                    const auto pairs = fills_byte(kLayout)
                                           ? hn::SatWidenMulPairwiseAdd(di16, hn::BitCast(du8, hn::Abs(w)),
                                                                        hn::IfNegativeThenNegOrUndefIfZero(w, x))
                                           : hn::SatWidenMulPairwiseAdd(di16, hn::BitCast(du8, w), x);
                    auto& sum = shorts[row][half];
                    sum = quad % kShortQuads == 0 ? pairs : hn::Add(sum, pairs);
                    pin(sum);
                    if ((quad + 1) % kShortQuads == 0) {
                        dot = hn::Add(dot, hn::WidenMulPairwiseAdd(di, sum, hn::Set(di16, 1)));
                        pin(dot);
                    }
                }
            }
        }
    }
}

template <WeightType kType, template <QuantLayout> class Block, int kRows>
HWY_NOINLINE void quantized_tile(const Tile& tile) {
    constexpr QuantLayout kLayout = layout_of(kType);
    constexpr int kGroups = kLayout.groups();
    constexpr int kGroupBytes = PackedBlock<kLayout>::kBytes / kGroups;
    Block<kLayout> block{tile.weights};
    const uint8_t* upcoming = tile.upcoming;
    const int8_t* inputs = tile.input->codes + tile.index;
    const int32_t* input_sums = tile.input->sums + tile.index / kLayout.group;
    const float* input_scales = tile.input->scales + tile.index / kLayout.block;
    float* HWY_RESTRICT sums = tile.sums;
    for (int left = tile.cols / kLayout.block; left > 0; --left) {
        // Groups are summed first where several share the input's scale.
        Floats partial[kRows][2];
        REPRISE_UNROLL
        for (int i = 0; i < 2 * kRows; ++i)
            partial[i / 2][i % 2] = kGroups > 1 ? hn::Zero(df) : hn::Load(df, sums + i * kLanes);
#pragma GCC unroll 1
        for (int group = 0; group < kGroups; ++group) {
            prefetch_bytes(upcoming, kGroupBytes);
            Ints dots[kRows][2];
            REPRISE_UNROLL
            for (int row = 0; row < kRows; ++row) {
                dots[row][0] = dots[row][1] = hn::Set(di, activation_format(kType).offset != 0 ? input_sums[row] : 0);
            }
            dot_group<kLayout>(block, group, inputs, dots);
            REPRISE_UNROLL
            for (int half = 0; half < 2; ++half) {
                const Floats scale = block.scale(group, half);
                const Floats min = kLayout.has_min ? block.min(group, half) : scale;
                REPRISE_UNROLL
                for (int row = 0; row < kRows; ++row) {
                    Floats& sum = partial[row][half];
                    const Floats factor = kGroups > 1 ? scale : hn::Mul(scale, hn::Set(df, input_scales[row]));
                    sum = hn::MulAdd(hn::ConvertTo(df, dots[row][half]), factor, sum);
                    if (kLayout.has_min) sum = hn::MulAdd(min, hn::Set(df, std::bit_cast<float>(input_sums[row])), sum);
                }
            }
            upcoming += kGroupBytes;
            inputs += kTileRows * kLayout.group;
            input_sums += kTileRows;
        }
        REPRISE_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) {
            Floats sum = partial[i / 2][i % 2];
            if (kGroups > 1) sum = hn::MulAdd(sum, hn::Set(df, input_scales[i / 2]), hn::Load(df, sums + i * kLanes));
            hn::Store(sum, df, sums + i * kLanes);
        }
        block.bytes += Block<kLayout>::kBytes;
        input_scales += kTileRows;
    }
}

template <class Weight, int kRows>
HWY_NOINLINE void float_tile(const Tile& tile) {
    constexpr int kStepBytes = kVectorFloats * kPanelRows * sizeof(Weight);
    const auto* weights = reinterpret_cast<const Weight*>(tile.weights);
    const uint8_t* upcoming = tile.upcoming;
    const float* inputs = tile.input->floats + tile.index;
    Floats sums[2 * kRows];
    REPRISE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) sums[i] = hn::Load(df, tile.sums + i * kLanes);
    for (int left = tile.cols / kVectorFloats; left > 0; --left) {
        prefetch_bytes(upcoming, kStepBytes);
#pragma GCC unroll 2
        for (int col = 0; col < kVectorFloats; ++col, weights += kPanelRows) {
            const Floats w[2] = {load_floats(weights), load_floats(weights + kLanes)};
            REPRISE_UNROLL
            for (int i = 0; i < 2 * kRows; ++i) {
                sums[i] = hn::MulAdd(w[i % 2], hn::Set(df, inputs[i / 2 * kVectorFloats + col]), sums[i]);
            }
        }
        upcoming += kStepBytes;
        inputs += kTileRows * kVectorFloats;
    }
    REPRISE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) hn::Store(sums[i], df, tile.sums + i * kLanes);
}

// To spare build time, 5 and 7 rows take the next tile up, whose last row is never read.
constexpr int built_rows(int rows) {
    return rows > 4 ? rows + rows % 2 : rows;
}

template <WeightType kType, int... kRow>
constexpr TileKernels make_kernels(std::integer_sequence<int, kRow...> /*rows*/) {
    if constexpr (is_quantized(kType)) {
        return {activation_format(kType),
                {quantized_tile<kType, PackedBlock, built_rows(kRow + 1)>...},
                quantized_tile<kType, StagedBlock, kTileRows>,
                StagedBlock<layout_of(kType)>::stage};
    } else {
        return {activation_format(kType), {float_tile<FloatOf<kType>, built_rows(kRow + 1)>...}};
    }
}

}  // namespace

const TileKernels& tile_kernels(WeightType type) {
    const TileKernels* found = nullptr;
    with_weight_type(type, [&]<WeightType kType>() {
        static constexpr TileKernels kKernels = make_kernels<kType>(std::make_integer_sequence<int, kTileRows>());
        found = &kKernels;
    });
    return *found;
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
