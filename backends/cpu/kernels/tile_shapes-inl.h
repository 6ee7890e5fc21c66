// How each instruction set multiplies each weight type.
#if defined(REPRISE_TILE_SHAPES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_TILE_SHAPES_INL_H
#undef REPRISE_TILE_SHAPES_INL_H
#else
#define REPRISE_TILE_SHAPES_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cpu/input_format.h"
#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<uint8_t> du8;
inline constexpr hn::ScalableTag<int8_t> di8;
inline constexpr hn::ScalableTag<int16_t> di16;
using Bytes = hn::VFromD<decltype(du8)>;

// x86's byte dot product takes unsigned weights. Without it, x86 sums pairs of products in 16 bits, and then widens
// them.
inline constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
inline constexpr bool kSumsShorts = HWY_ARCH_X86 && !kHasVnni;

// A tile is some input rows against one panel: two vectors of sums for each row, as registers allow.
inline constexpr int kPanelRows = 2 * kLanes;
inline constexpr int kMostTileRows = 8;
inline constexpr int kMostPieceCols = 2 * kRecordCols;
// For each weight, once it is unpacked for many tiles.
inline constexpr int kMostStagedBytes = 4;
// The fewest rows for which that pays, unless unpacking is slow.
inline constexpr int kStagingRows = 24;

// Codes of 2 or 3 bits times their group's scale still fit a byte.
constexpr bool folds_scales(const QuantLayout& layout) {
    return kHasVnni && layout.bits < 4;
}

// Whether a block's groups are summed as integers, each times its own. Widening 16 bits multiplies for free. Elsewhere
// they are summed as floats, which is the same up to 2^24.
constexpr bool sums_integers(const QuantLayout& layout) {
    return layout.groups() > 1 && (kSumsShorts || folds_scales(layout));
}

// The largest magnitude that a code stands for.
constexpr int largest_value(const QuantLayout& layout) {
    if (!layout.has_levels()) return std::max(layout.offset, (1 << layout.bits) - 1 - layout.offset);
    const auto [lowest, highest] = std::ranges::minmax(std::span(layout.level_values(), 16));
    return std::max<int>(-lowest, highest);
}

constexpr bool fills_byte(const QuantLayout& layout) {
    return largest_value(layout) >= 64;
}

// What is added to a code to make it unsigned. Without VNNI, codes that fill a byte are multiplied as signed.
constexpr int code_offset(const QuantLayout& layout) {
    if (fills_byte(layout)) return kHasVnni ? 128 : 0;
    if (folds_scales(layout)) return layout.offset == 0 ? 0 : 127;  // Q3_K's products run from -124 to 128
    return layout.has_levels() ? largest_value(layout) : layout.offset;
}

// The quads whose pairs of products fit 16 bits. With an offset the sum may wrap on the way, as its start undoes that.
constexpr int short_quads(const QuantLayout& layout) {
    return std::min(layout.quads(), static_cast<int>(std::bit_floor(128U / largest_value(layout))));
}

constexpr InputFormat input_format(const QuantLayout& layout) {
    const int offset = code_offset(layout);
    const int start_cols = kSumsShorts ? 4 * short_quads(layout) : folds_scales(layout) ? layout.block : layout.group;
    return {.value_bytes = 1,
            .block = layout.block,
            .group = layout.group,
            .limit = input_limit(layout),
            .paired = layout.has_codebook(),
            .has_sums = layout.has_min,
            .offset = offset,
            .start_cols = offset == 0 ? 0 : start_cols,
            .short_starts = kSumsShorts && offset != 0,
            .winograd_starts = kHasVnni && suits_winograd(layout)};
}

// Some input rows against some columns of one panel.
struct Tile {
    const uint8_t* weights;   // at the first column
    const uint8_t* upcoming;  // weights to prefetch, at the pace of these
    int upcoming_bytes;       // for each record, in a staged tile, which shares that work with others
    const uint8_t* input;     // the first row's record at the first column
    size_t input_stride;      // to the same row's next record
    int cols;
    float* sums;  // [row][kPanelRows], added to
};

// The code for one weight type.
struct TileKernels {
    InputFormat format;
    int rows = 0;
    std::array<void (*)(const Tile&), kMostTileRows> packed{};  // by rows - 1
    // From `staging_rows` on, unpacking a piece of a panel once is cheaper than unpacking it in each tile.
    int staging_rows = 0;
    int staged_rows = 0;  // of a tile
    void (*staged)(const Tile&) = nullptr;
    void (*stage)(const uint8_t* weights, int cols, float* out) = nullptr;
    bool pads_staged = false;  // unpacking is so slow that the last few rows take a whole staged tile too
    // Several tiles take a panel in pieces of this many columns, which stay in the first-level cache.
    int piece_cols = kMostPieceCols;
};

const TileKernels& quantized_kernels(WeightType type);
const TileKernels& float_kernels(WeightType type);

inline const TileKernels& tile_kernels(WeightType type) {
    return is_quantized(type) ? quantized_kernels(type) : float_kernels(type);
}

// To spare build time, 5 and 7 rows take the next tile up, whose last row is never read.
constexpr int built_rows(int rows) {
    return rows > 4 ? rows + rows % 2 : rows;
}

// The next tile's share of some rows. Even shares are fastest, as a tile of few rows is mostly unpacking.
constexpr int next_tile_rows(int rows, int most) {
    const int tiles = (rows + most - 1) / most;
    return std::min(rows, built_rows((rows + tiles - 1) / tiles));
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
