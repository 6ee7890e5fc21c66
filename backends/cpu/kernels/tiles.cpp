// The innermost loops of a matmul with quantised weights: a few input rows against some columns of one panel.
#include <utility>

#include "backends/cpu/extensions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/dots-inl.h"
#include "backends/cpu/kernels/neon-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

// kByteDot: whether an Arm CPU has an instruction for the dot product of four bytes.
template <PanelLayout kLayout, bool kByteDot, class Span, int kRows>
class QuantizedTile {
public:
    static HWY_NOINLINE void run(const Tile& tile) {
        QuantizedTile self(tile);
        for (int left = tile.cols; left > 0; left -= kRecordCols) {
            self.begin_record(tile.upcoming_bytes);
            if constexpr (kLayout.groups() == 1) {
                self.add_small_blocks(std::min(left, kRecordCols) / kLayout.block);
            } else {
                self.add_block();
            }
            self.record_ += tile.input_stride;
        }
    }

private:
    using Block = typename Span::Block;

    static constexpr InputFormat kFormat = input_format(kLayout);
    static constexpr bool kPacked = std::is_same_v<Span, PackedSpan<kLayout>>;
    static constexpr bool kWinograd = Span::kForm == Form::kWinograd;
    static constexpr int kSpans = kLayout.spans();
    static constexpr int kSpanGroups = kLayout.span_groups();
    static constexpr int kRecordBytes = kFormat.record_bytes();
    static constexpr int kStartsAt = kWinograd ? kFormat.winograd_starts_at() : kFormat.starts_at();
    static constexpr int kGroupStarts = kWinograd ? 1 : kFormat.starts() * kLayout.group / kRecordCols;
    static constexpr int kSumsAt = kFormat.sums_at();
    static constexpr int kScalesAt = kFormat.scales_at();
    static_assert(kRecordBytes <= kMostCodeRecordBytes);

    explicit HWY_INLINE QuantizedTile(const Tile& tile)
        : weights_(tile.weights), upcoming_(tile.upcoming), record_(tile.input), sums_(tile.sums) {}

    template <class Body>
    static HWY_INLINE void each_sum(const Body& body) {
        REPRISE_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) body(i / 2, i % 2);
    }

    [[nodiscard]] HWY_INLINE Floats record_float(int at, int row, int index = 0) const {
        return hn::BitCast(df, record_word<kLayout>(record_ + at, row, index));
    }
    [[nodiscard]] HWY_INLINE float* sum_at(int row, int half) const { return sums_ + (2 * row + half) * kLanes; }

    HWY_INLINE void begin_record(int upcoming_bytes) {
        codes_ = record_;
        starts_ = record_ + kStartsAt;
        if constexpr (!kPacked) {
            for (int at = 0; at < upcoming_bytes; at += kLineBytes) prefetch_line(upcoming_ + at);
            upcoming_ += upcoming_bytes;
        }
    }

    // Calls body(span, group) for each group of a block.
    template <class Body>
    HWY_INLINE void each_group(const Block& block, const Body& body) {
#pragma GCC unroll 1
        for (int index = 0; index < kSpans; ++index) {
            if constexpr (kPacked) {
                prefetch_bytes(upcoming_, Span::kBlockBytes / kSpans);
                upcoming_ += Span::kBlockBytes / kSpans;
            }
            const Span span(block, index);
            REPRISE_UNROLL
            for (int group = 0; group < kSpanGroups; ++group, codes_ += kLayout.group, starts_ += 4 * kGroupStarts)
                body(span, group);
        }
        weights_ += Span::kBlockBytes;
    }

    HWY_INLINE void add_products(const Span& span, int group, Ints (&dots)[kRows][2]) const {
        if constexpr (kSumsShorts) {
            dot_group<kLayout, kByteDot>(span, group, codes_, starts_, dots);
        } else {
            dot_group<kLayout, kByteDot>(span, group, codes_, dots);
        }
    }

    // Sums of 16 bits take their own starts.
    HWY_INLINE void start_dots(Ints (&dots)[kRows][2]) const {
        constexpr bool kHasStarts = !kSumsShorts && (kWinograd || kFormat.offset != 0);
        each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA {
            dots[row][half] = kHasStarts ? record_word<kLayout>(starts_, row) : hn::Zero(di);
        });
    }

    // Adds a group's dot products times factor(row, half) to `sums`.
    template <class Factor>
    HWY_INLINE void add_group(const Span& span, int group, Floats (&sums)[kRows][2], const Factor& factor) const {
        Ints dots[kRows][2];
        start_dots(dots);
        if constexpr (kWinograd) {
            each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA {
                dots[row][half] = hn::Add(dots[row][half], span.start(group, half));
            });
        }
        add_products(span, group, dots);
        each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA {
            sums[row][half] = hn::MulAdd(hn::ConvertTo(df, dots[row][half]), factor(row, half), sums[row][half]);
        });
    }

    // For blocks of one group.
    HWY_INLINE void add_small_blocks(int count) {
        Floats sums[kRows][2];
        each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA { sums[row][half] = hn::Load(df, sum_at(row, half)); });
        for (int index = 0; index < count; ++index) {
            const Block block(weights_);
            each_group(block, [&](const Span& span, int group) REPRISE_INLINE_LAMBDA {
                add_group(span, group, sums, [&](int row, int half) REPRISE_INLINE_LAMBDA {
                    return hn::Mul(Span::block_scale(block, half), record_float(kScalesAt, row, index));
                });
            });
            if constexpr (kLayout.has_min) {
                each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA {
                    sums[row][half] =
                        hn::MulAdd(Span::block_min(block, half), record_float(kSumsAt, row, index), sums[row][half]);
                });
            }
        }
        each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA { hn::Store(sums[row][half], df, sum_at(row, half)); });
    }

    // The sum of a block's groups, each times its multiplier.
    HWY_INLINE void sum_groups(const Block& block, Floats (&partial)[kRows][2]) {
        if constexpr (sums_integers(kLayout)) {
            constexpr int kChains = folds_scales(kLayout) && kRows <= 2 ? 2 : 1;  // few rows would wait for their sums
            Ints dots[kChains][kRows][2];
            each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA { dots[kChains - 1][row][half] = hn::Zero(di); });
            start_dots(dots[0]);
            each_group(block, [&](const Span& span, int group)
                                  REPRISE_INLINE_LAMBDA { add_products(span, group, dots[group % kChains]); });
            each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA {
                const Ints dot = dots[0][row][half];
                partial[row][half] = hn::ConvertTo(df, kChains == 1 ? dot : hn::Add(dot, dots[kChains - 1][row][half]));
            });
        } else {
            each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA { partial[row][half] = hn::Zero(df); });
            each_group(block, [&](const Span& span, int group) REPRISE_INLINE_LAMBDA {
                add_group(span, group, partial, [&](int /*row*/, int half) REPRISE_INLINE_LAMBDA {
                    return hn::BitCast(df, span.multiplier(group, half));
                });
            });
        }
    }

    // The sum of a block's mins, each times the sum of its group's inputs.
    [[nodiscard]] HWY_INLINE Floats sum_mins(const Block& block, int row, int half) const {
        Ints sum = hn::Zero(di);
        Ints rest = hn::Zero(di);
        constexpr int kPairs = kLayout.groups() / 2;
        REPRISE_UNROLL
        for (int pair = 0; pair < kPairs; ++pair) {
            sum = hn::ReorderWidenMulAccumulate(di, hn::BitCast(di16, Span::min_pair(block, pair, half)),
                                                hn::BitCast(di16, record_word<kLayout>(record_ + kSumsAt, row, pair)),
                                                sum, rest);
        }
        return hn::ConvertTo(df, hn::RearrangeToOddPlusEven(sum, rest));
    }

    HWY_INLINE void add_block() {
        const Block block(weights_);
        Floats partial[kRows][2];
        sum_groups(block, partial);
        each_sum([&](int row, int half) REPRISE_INLINE_LAMBDA {
            partial[row][half] = hn::Mul(partial[row][half], Span::block_scale(block, half));
            if constexpr (kLayout.has_min)
                partial[row][half] =
                    hn::MulAdd(sum_mins(block, row, half), Span::block_min(block, half), partial[row][half]);
            partial[row][half] =
                hn::MulAdd(partial[row][half], record_float(kScalesAt, row), hn::Load(df, sum_at(row, half)));
        });
        each_sum([&](int row, int half)
                     REPRISE_INLINE_LAMBDA { hn::Store(partial[row][half], df, sum_at(row, half)); });
    }

    const uint8_t* weights_;
    const uint8_t* upcoming_;
    const uint8_t* record_;  // these three of the first row
    const uint8_t* codes_ = nullptr;
    const uint8_t* starts_ = nullptr;
    float* sums_;
};

inline constexpr int kPackedRows = kHasVnni || HWY_ARCH_ARM_A64 ? 8 : HWY_NATIVE_FMA ? 4 : 2;
// Fewer, so that a block's sums stay in registers beside those of a group.
inline constexpr int kStagedRows = HWY_ARCH_ARM_A64 ? 8 : kHasVnni ? 6 : HWY_NATIVE_FMA ? 3 : 2;

template <PanelLayout kLayout, bool kByteDot, bool kSpareAdders, int... kRow>
constexpr TileKernels make_kernels(std::integer_sequence<int, kRow...> /*rows*/) {
    constexpr Form kForm = kSumsShorts && fills_byte(kLayout)        ? Form::kMagnitudes
                           : kSpareAdders && suits_winograd(kLayout) ? Form::kWinograd
                                                                     : Form::kPlain;
    using Staged = StagedSpan<kLayout, kForm>;
    return {.format = input_format(kLayout),
            .rows = kPackedRows,
            .packed = {QuantizedTile<kLayout, kByteDot, PackedSpan<kLayout>, built_rows(kRow + 1)>::run...},
            .staging_rows = kLayout.has_codebook() ? kPackedRows + 1 : kStagingRows,
            .staged_rows = kStagedRows,
            .staged = QuantizedTile<kLayout, kByteDot, Staged, kStagedRows>::run,
            .stage = Staged::stage,
            .pads_staged = kLayout.has_codebook()};
}

template <bool kByteDot, bool kSpareAdders>
const TileKernels& kernels_for(WeightType type) {
    const TileKernels* found = nullptr;
    with_weight_type(type, [&]<WeightType kType>() {
        if constexpr (is_quantized(kType)) {
            static constexpr TileKernels kKernels = make_kernels<panel_layout(kType), kByteDot, kSpareAdders>(
                std::make_integer_sequence<int, kPackedRows>());
            found = &kKernels;
        }
    });
    return *found;
}

}  // namespace

const TileKernels& quantized_kernels(WeightType type) {
#if HWY_ARCH_ARM_A64
    return has_sdot() ? kernels_for<true, false>(type) : kernels_for<false, false>(type);
#else
    if (kHasVnni && extensions().spare_adders) return kernels_for<false, kHasVnni>(type);
    return kernels_for<false, false>(type);
#endif
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
