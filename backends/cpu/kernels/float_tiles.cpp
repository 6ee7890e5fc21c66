// The innermost loops of a matmul with float weights. Each output adds its columns one after another.
#include <utility>

#include "backends/cpu/extensions.h"
#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/workers.h"
#include "backends/weights/file_block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/float_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/pin-inl.h"
#include "backends/cpu/kernels/tile_shapes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

using Brain = hwy::bfloat16_t;

inline constexpr int kTileRows = HWY_ARCH_ARM_A64 || kLanes == 16 ? 8 : HWY_NATIVE_FMA ? 6 : 4;

template <class Weight>
HWY_INLINE Floats load_column(const Weight* weights, int col, int half) {
    if constexpr (hwy::IsSame<Weight, Brain>()) {
        const Ints pair =
            hn::LoadU(di, reinterpret_cast<const int32_t*>(weights) + col / 2 * kPanelRows + half * kLanes);
        return hn::BitCast(df, col % 2 == 0 ? hn::And(pair, hn::Set(di, -0x10000)) : hn::ShiftLeft<16>(pair));
    } else {
        return load_floats(weights + col * kPanelRows + half * kLanes);
    }
}

// Adds four columns of a panel to sums[row][half].
template <int kRows, class Weight>
HWY_INLINE void add_columns(const Weight* weights, const float* inputs, Floats (&sums)[2 * kRows]) {
#if HWY_ARCH_ARM_A64
    // Arm loads four of an input row at once, and multiplies by one lane at a time.
    Floats w[4][2];
    REPRISE_UNROLL
    for (int i = 0; i < 8; ++i) w[i / 2][i % 2] = load_column(weights, i / 2, i % 2);
    REPRISE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
        const Floats x = load_floats(inputs + i / 2 * kRecordCols);
        sums[i] = hn::MulAdd(w[0][i % 2], hn::Broadcast<0>(x), sums[i]);
        sums[i] = hn::MulAdd(w[1][i % 2], hn::Broadcast<1>(x), sums[i]);
        sums[i] = hn::MulAdd(w[2][i % 2], hn::Broadcast<2>(x), sums[i]);
        sums[i] = hn::MulAdd(w[3][i % 2], hn::Broadcast<3>(x), sums[i]);
    }
#else
    REPRISE_UNROLL
    for (int col = 0; col < 4; ++col) {
        const Floats w[2] = {load_column(weights, col, 0), load_column(weights, col, 1)};
        REPRISE_UNROLL
        for (int i = 0; i < 2 * kRows; ++i)
            add_product(sums[i], w[i % 2], hn::Set(df, inputs[i / 2 * kRecordCols + col]));
    }
#endif
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
// The instruction is two fmas, of the high halves and then of the low ones. Highway uses it only in a target of its
// own.
template <int kRows>
HWY_INLINE void add_columns(const Brain* weights, const Brain* inputs, Floats (&sums)[2 * kRows]) {
    REPRISE_UNROLL
    for (int col = 0; col < 4; col += 2) {
        const auto* pairs = reinterpret_cast<const int32_t*>(weights + col * kPanelRows);
        const Ints w[2] = {hn::LoadU(di, pairs), hn::LoadU(di, pairs + kLanes)};
        REPRISE_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) {
            const Ints x =
                hn::Set(di, read_at<int32_t>(reinterpret_cast<const uint8_t*>(inputs + i / 2 * kRecordCols + col)));
            asm("vdpbf16ps %2, %1, %0" : "+v"(sums[i].raw) : "v"(w[i % 2].raw), "v"(x.raw));
        }
    }
}
#endif

template <class Weight, class Input, int kRows, bool kStaged = false>
HWY_NOINLINE void float_tile(const Tile& tile) {
    constexpr int kStepCols = 4;
    constexpr int kStepBytes = kStepCols * kPanelRows * sizeof(Weight);
    const auto* weights = reinterpret_cast<const Weight*>(tile.weights);
    const uint8_t* upcoming = tile.upcoming;
    const uint8_t* record = tile.input;
    Floats sums[2 * kRows];
    REPRISE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) sums[i] = hn::Load(df, tile.sums + i * kLanes);
    for (int left = tile.cols; left > 0; left -= kRecordCols, record += tile.input_stride) {
        const auto* inputs = reinterpret_cast<const Input*>(record);
        for (int at = 0; kStaged && at < tile.upcoming_bytes; at += kLineBytes, upcoming += kLineBytes)
            prefetch_line(upcoming);
        for (const Input* end = inputs + std::min(left, kRecordCols); inputs < end; inputs += kStepCols) {
            if (!kStaged) prefetch_bytes(std::exchange(upcoming, upcoming + kStepBytes), kStepBytes);
            add_columns<kRows>(weights, inputs, sums);
            weights += kStepCols * kPanelRows;
        }
    }
    REPRISE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) hn::Store(sums[i], df, tile.sums + i * kLanes);
}

template <class Weight>
void widen_piece(const uint8_t* weights, int cols, float* out) {
    const auto* from = reinterpret_cast<const Weight*>(weights);
    for (int col = 0; col < cols; col += 2, from += 2 * kPanelRows, out += 2 * kPanelRows) {
        REPRISE_UNROLL
        for (int i = 0; i < 4; ++i) hn::Store(load_column(from, i / 2, i % 2), df, out + i * kLanes);
    }
}

template <class Weight, class Input, int... kRow>
constexpr TileKernels make_kernels(std::integer_sequence<int, kRow...> /*rows*/) {
    TileKernels kernels{
        {.value_bytes = sizeof(Input)}, kTileRows, {float_tile<Weight, Input, built_rows(kRow + 1)>...}};
    kernels.piece_cols = kRecordCols;
    if constexpr (sizeof(Weight) < sizeof(Input)) {
        kernels.staging_rows = kStagingRows;
        kernels.staged_rows = kTileRows;
        kernels.staged = float_tile<float, float, kTileRows, true>;
        kernels.stage = widen_piece<Weight>;
    }
    return kernels;
}

template <class Weight, class Input = float>
constexpr TileKernels kKernels = make_kernels<Weight, Input>(std::make_integer_sequence<int, kTileRows>());

}  // namespace

const TileKernels& float_kernels(WeightType type) {
    if (type == WeightType::kF32) return kKernels<float>;
    if (type == WeightType::kF16) return kKernels<hwy::float16_t>;
    if (kHasVnni && extensions().bf16_dot) return kKernels<Brain, std::conditional_t<kHasVnni, Brain, float>>;
    return kKernels<Brain>;
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
