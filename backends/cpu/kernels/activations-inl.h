// The input of a matmul, in the form that a weight type multiplies with.
#if defined(REPRISE_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_ACTIVATIONS_INL_H
#undef REPRISE_ACTIVATIONS_INL_H
#else
#define REPRISE_ACTIVATIONS_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/kernels/winograd-inl.h"
#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/workers.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A term for each quad of a record, from which sums over runs of quads are made.
class QuadTerms {
public:
    template <class Term>
    HWY_INLINE QuadTerms(const uint8_t* codes, const Term& term) {
        REPRISE_UNROLL
        for (int i = 0; i < kQuads; i += kLanes)
            hn::Store(hn::BitCast(di, term(reinterpret_cast<const int8_t*>(codes) + 4 * i)), di, terms_ + i);
    }

    // Writes the sum of every `cols` columns. Its lanes are those of `d`.
    template <class D>
    HWY_INLINE void write_sums(D d, int cols, void* out) {
        int count = kQuads;
        for (; count * cols > kRecordCols; count /= 2) {
            for (int i = 0; i < count; i += 2 * kLanes) {
                const Ints low = hn::Load(di, terms_ + i);
                const Ints high = hn::Load(di, terms_ + i + kLanes);
                const auto sum = hn::Add(hn::BitCast(d, hn::ConcatEven(di, high, low)),
                                         hn::BitCast(d, hn::ConcatOdd(di, high, low)));
                hn::Store(hn::BitCast(di, sum), di, terms_ + i / 2);
            }
        }
        for (int i = 0; i < count; i += kLanes)
            hn::StoreN(hn::Load(di, terms_ + i), di, static_cast<int32_t*>(out) + i, count - i);
    }

private:
    static constexpr int kQuads = kRecordCols / 4;

    alignas(kLineBytes) int32_t terms_[kQuads];
};

class Activations {
public:
    Activations() = default;

    // A padded tile reads past the last record, so there are some to spare.
    Activations(InputFormat format, int rows, int cols, Scratch& scratch)
        : format_(format),
          cols_(cols),
          record_bytes_(format.record_bytes()),
          stride_(rows * record_bytes_),
          data_(scratch.take<uint8_t>(bytes() + kMostTileRows * record_bytes_)) {}

    [[nodiscard]] const InputFormat& format() const { return format_; }
    [[nodiscard]] size_t stride() const { return stride_; }
    [[nodiscard]] size_t bytes() const { return round_up(cols_, kRecordCols) / kRecordCols * stride_; }
    [[nodiscard]] uint8_t* record(size_t row, size_t col) const {
        return data_ + col / kRecordCols * stride_ + row * record_bytes_;
    }

    void store_row(int row, const float* x) const {
        for (int col = 0; col < cols_; col += kRecordCols) {
            const int count = std::min(kRecordCols, cols_ - col);
            uint8_t* to = record(row, col);
            if (format_.has_codes()) {
                format_.block == 32 ? quantize<32>(x + col, count, to) : quantize<256>(x + col, count, to);
                if (format_.paired) pair_columns(to);
                add_sums(format_, to);
            } else if (format_.value_bytes == sizeof(float)) {
                copy_floats(x + col, reinterpret_cast<float*>(to), count);
            } else {
                round_to_bf16(x + col, count, reinterpret_cast<hwy::bfloat16_t*>(to));
            }
        }
    }

    void copy_row(int from, int to) const {
        for (int col = 0; col < cols_; col += kRecordCols)
            std::memcpy(record(to, col), record(from, col), record_bytes_);
    }

private:
    static void round_to_bf16(const float* x, int count, hwy::bfloat16_t* out) {
        const hn::Rebind<hwy::bfloat16_t, decltype(df)> d16;
        for (int i = 0; i < count; i += kLanes)
            hn::StoreU(hn::DemoteTo(d16, hn::Reverse2(df, load_floats(x + i))), d16, out + i);
    }

    static void pair_columns(uint8_t* codes) {
        const Bytes order = hn::LoadDup128(du8, kPairedColumns);
        for (size_t i = 0; i < kRecordCols; i += sizeof(Bytes))
            hn::StoreU(hn::TableLookupBytes(hn::LoadU(du8, codes + i), order), du8, codes + i);
    }

    template <int kBlock>
    void quantize(const float* x, int count, uint8_t* record) const {
        const hn::Rebind<int8_t, decltype(di16)> d8;
        const auto limit = static_cast<float>(format_.limit);
        auto* codes = reinterpret_cast<int8_t*>(record);
        auto* scales = reinterpret_cast<float*>(record + format_.scales_at());
        for (int block = 0; block < count; block += kBlock) {
            // Compared as integers, NaN is the largest magnitude, so it reaches the scale and then the output.
            Ints largest[2] = {hn::Zero(di), hn::Zero(di)};
            REPRISE_UNROLL
            for (int i = 0; i < kBlock / kLanes; ++i)
                largest[i % 2] = hn::Max(largest[i % 2], hn::BitCast(di, hn::Abs(load_floats(x + block + i * kLanes))));
            scales[block / kBlock] = std::bit_cast<float>(hn::ReduceMax(di, hn::Max(largest[0], largest[1]))) / limit;
        }
        for (int block = 0; block < count; block += kBlock) {
            const float scale = scales[block / kBlock];
            const Floats inverse = hn::Set(df, scale > 0 ? 1 / scale : 0);
            const auto rounded = [&](int i) REPRISE_INLINE_LAMBDA {
                return hn::NearestInt(hn::Mul(load_floats(x + i), inverse));
            };
            REPRISE_UNROLL
            for (int i = block; i < block + kBlock; i += 2 * kLanes)
                hn::StoreU(hn::DemoteTo(d8, hn::OrderedDemote2To(di16, rounded(i), rounded(i + kLanes))), d8,
                           codes + i);
        }
    }

    // Works out all that follows from a record's codes. In the last of a row, what lies past its columns is never read.
    static void add_sums(const InputFormat format, uint8_t* record) {
        const auto pair_sums = [](const int8_t* codes) HWY_ATTR {
            return hn::SatWidenMulPairwiseAdd(di16, hn::Set(du8, 1), hn::LoadU(di8, codes));
        };
        const auto times = [&](const int8_t* codes, int factor) HWY_ATTR {
            return hn::WidenMulPairwiseAdd(di, pair_sums(codes), hn::Set(di16, static_cast<int16_t>(factor)));
        };
        if (format.short_starts) {
            QuadTerms(record, [&](const int8_t* codes) HWY_ATTR {
                return hn::Mul(pair_sums(codes), hn::Set(di16, static_cast<int16_t>(-format.offset)));
            }).write_sums(di16, format.start_cols, record + format.starts_at());
        } else if (format.offset != 0) {
            QuadTerms(record, [&](const int8_t* codes) HWY_ATTR {
                return times(codes, -format.offset);
            }).write_sums(di, format.start_cols, record + format.starts_at());
        }
        if (kHasVnni && format.winograd_starts) {
            const auto leads = hn::Eq(hn::And(hn::Iota(di, 0), hn::Set(di, 3)), hn::Set(di, kWinogradQuad));
            QuadTerms(record, [&](const int8_t* codes) HWY_ATTR {
                const Ints own =
                    winograd_term(hn::BitCast(di, hn::LoadU(di8, codes + 4)), hn::BitCast(di, hn::LoadU(di8, codes)));
                return hn::Sub(times(codes, -format.offset), hn::IfThenElseZero(leads, own));
            }).write_sums(di, format.group, record + format.winograd_starts_at());
        }
        if (!format.has_sums) return;
        int32_t sums[kRecordCols / 16];
        QuadTerms(record, [&](const int8_t* codes) HWY_ATTR {
            return times(codes, 1);
        }).write_sums(di, format.group, sums);
        const auto* scales = reinterpret_cast<const float*>(record + format.scales_at());
        uint8_t* out = record + format.sums_at();
        for (int i = 0; i < kRecordCols / format.group; ++i) {
            if (format.block == format.group) {
                reinterpret_cast<float*>(out)[i] = static_cast<float>(sums[i]) * scales[i];
            } else {
                reinterpret_cast<int16_t*>(out)[i] = static_cast<int16_t>(sums[i]);
            }
        }
    }

    InputFormat format_;
    int cols_ = 0;
    size_t record_bytes_ = 0;
    size_t stride_ = 0;
    uint8_t* data_ = nullptr;
};

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
