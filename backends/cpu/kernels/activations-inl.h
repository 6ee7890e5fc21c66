// The input of a matmul, in the form that a weight type multiplies with.
#if defined(REPRISE_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_ACTIVATIONS_INL_H
#undef REPRISE_ACTIVATIONS_INL_H
#else
#define REPRISE_ACTIVATIONS_INL_H
#endif

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/vector-inl.h"
#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/workers.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// x86's byte dot product takes unsigned weights. Without it, codes that fill a byte are multiplied as signed.
inline constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

// A tile is this many input rows against one panel: two vectors of sums for each row, as registers allow.
inline constexpr int kTileRows = kHasVnni || HWY_ARCH_ARM_A64 ? 8 : HWY_NATIVE_FMA ? 4 : 2;
inline constexpr int kPanelRows = 2 * kLanes;

// Codes of 2 or 3 bits times their group's scale still fit a byte. With those, a whole block is summed as integers.
constexpr bool folds_scales(const QuantLayout& layout) {
    return kHasVnni && layout.bits < 4;
}

// The bits that a code takes as a tile multiplies it.
constexpr int code_bits(const QuantLayout& layout) {
    if (!layout.has_levels()) return layout.bits;
    const auto [lowest, highest] = std::ranges::minmax(std::span(layout.level_values(), 16));
    return 1 + std::bit_width(static_cast<unsigned>(std::max<int>(-lowest, highest)));
}

constexpr bool fills_byte(const QuantLayout& layout) {
    return code_bits(layout) == 8;
}

// What is added to a code to make it unsigned.
constexpr int code_offset(const QuantLayout& layout) {
    if (fills_byte(layout)) return kHasVnni ? 128 : 0;
    if (folds_scales(layout)) return layout.offset == 0 ? 0 : 127;  // Q3_K's products run from -124 to 128
    return layout.has_levels() ? 1 << (code_bits(layout) - 1) : layout.offset;
}

// Weight types with equal formats share one converted input.
struct ActivationFormat {
    int block = 0;  // columns with one scale; 0 for floats
    int group = kVectorFloats;
    int offset = 0;  // of the codes as the tile multiplies them
    bool has_min = false;
    bool paired = false;  // in the order of kPairedColumns

    bool operator==(const ActivationFormat&) const = default;
};

constexpr ActivationFormat activation_format(WeightType type) {
    if (!is_quantized(type)) return {};
    const QuantLayout layout = layout_of(type);
    return {layout.block, layout.group, code_offset(layout), layout.has_min, layout.has_codebook()};
}

// Each array is ordered [tile][group or block][row of the tile], so that a tile reads it front to back.
struct Activations {
    ActivationFormat format;
    size_t cols = 0;
    float* floats = nullptr;
    int8_t* codes = nullptr;
    // What the codes' sum adds to a group: times -offset as an integer, or as a float to multiply with the min.
    int32_t* sums = nullptr;
    float* scales = nullptr;
    std::span<const std::byte> bytes;  // of all the arrays

    Activations() = default;

    Activations(ActivationFormat format, int rows, int cols, Scratch& scratch) : format(format), cols(cols) {
        const size_t count = round_up(rows, kTileRows) * cols;
        if (format.block == 0) {
            floats = scratch.take<float>(count);
            bytes = std::as_bytes(std::span(floats, count));
            return;
        }
        codes = scratch.take<int8_t>(count);
        sums = scratch.take<int32_t>(count / format.group);
        scales = scratch.take<float>(count / format.block);
        bytes = {reinterpret_cast<std::byte*>(codes), reinterpret_cast<std::byte*>(scales + count / format.block)};
    }

    // Counts values up to a tile's first row at `col`.
    [[nodiscard]] size_t index(size_t tile, size_t col) const { return (tile * cols + col) * kTileRows; }

    void store_row(int row, const float* x) const {
        const size_t start = index(row / kTileRows, 0);
        const size_t lane = row % kTileRows;
        if (format.block == 0) {
            for (size_t col = 0; col < cols; col += kVectorFloats) {
                hwy::CopyBytes<kVectorFloats * sizeof(float)>(x + col,
                                                              floats + start + col * kTileRows + lane * kVectorFloats);
            }
        } else if (format.block == 32) {
            quantize_row<32, 32>(start, lane, x);
        } else if (format.group == 32) {
            quantize_row<256, 32>(start, lane, x);
        } else {
            quantize_row<256, 16>(start, lane, x);
        }
        if (format.paired) pair_columns(codes + start + lane * format.group, cols, format.group);
    }

    void copy_row(int from, int to) const {
        const Activations self = *this;
        // An array with `kBytes` for each row and each `step` columns.
        const auto copy = [&]<size_t kBytes>(void* array, size_t step) {
            const auto at = [&](int row) {
                return static_cast<std::byte*>(array) +
                       (self.index(row / kTileRows, 0) / step + row % kTileRows) * kBytes;
            };
            const std::byte* source = at(from);
            std::byte* target = at(to);
            for (size_t i = 0, end = self.cols / step * kTileRows * kBytes; i < end; i += kTileRows * kBytes)
                hwy::CopyBytes<kBytes>(source + i, target + i);
        };
        if (format.block == 0) return copy.operator()<kVectorFloats * sizeof(float)>(floats, kVectorFloats);
        format.group == 32 ? copy.operator()<32>(codes, 32) : copy.operator()<16>(codes, 16);
        copy.operator()<sizeof(int32_t)>(sums, format.group);
        copy.operator()<sizeof(float)>(scales, format.block);
    }

private:
    static void pair_columns(int8_t* row, size_t cols, size_t group) {
        const hn::Full128<int8_t> d;
        const auto order = hn::LoadU(hn::Full128<uint8_t>(), kPairedColumns);
        for (size_t col = 0; col < cols; col += group, row += group * kTileRows) {
            for (size_t i = 0; i < group; i += 16)
                hn::StoreU(hn::BitCast(d, hn::TableLookupBytes(hn::LoadU(d, row + i), order)), d, row + i);
        }
    }

    template <int kBlock, int kGroup>
    void quantize_row(size_t start, size_t lane, const float* x) const {
        const hn::Rebind<int8_t, decltype(di)> d8;
        const Activations to = *this;  // byte stores would otherwise reload every member
        for (size_t block = 0; block < to.cols; block += kBlock) {
            // Compared as integers, NaN is the largest magnitude, so it reaches the scale and then the output.
            Ints largest = hn::Zero(di);
            REPRISE_UNROLL
            for (int i = 0; i < kBlock; i += kLanes) {
                largest = hn::Max(largest, hn::BitCast(di, hn::Abs(load_floats(x + block + i))));
            }
            const float scale = std::bit_cast<float>(hn::ReduceMax(di, largest)) / 127;
            const Floats inverse = hn::Set(df, scale > 0 ? 1 / scale : 0);
            to.scales[(start + block * kTileRows) / kBlock + lane] = scale;
            for (size_t col = block; col < block + kBlock; col += kGroup) {
                const size_t spot = (start + col * kTileRows) / kGroup + lane;
                Ints total = hn::Zero(di);
                REPRISE_UNROLL
                for (int i = 0; i < kGroup; i += kLanes) {
                    const Ints code = hn::NearestInt(hn::Mul(load_floats(x + col + i), inverse));
                    hn::StoreU(hn::DemoteTo(d8, code), d8, to.codes + spot * kGroup + i);
                    total = hn::Add(total, code);
                }
                const int32_t sum = hn::ReduceSum(di, total);
                to.sums[spot] = to.format.has_min
                                    ? std::bit_cast<int32_t>(static_cast<float>(sum) * (kBlock == kGroup ? scale : 1))
                                    : static_cast<int32_t>(int64_t{-to.format.offset} * sum);  // NaN's codes overflow
            }
        }
    }
};

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
