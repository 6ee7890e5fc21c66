// Attention's two products on q8 and q16 pages, in integers: the page's codes meet queries and weights of 16 bits, two
// terms to a lane. That is twice as many as floats allow.
#if defined(REPRISE_PAGES_CODED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_PAGES_CODED_INL_H
#undef REPRISE_PAGES_CODED_INL_H
#else
#define REPRISE_PAGES_CODED_INL_H
#endif

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cpu/kernels/coded_plane.h"
#include "backends/cpu/kernels/pages_f16-inl.h"
#include "backends/cpu/kernels/pin-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline constexpr hn::Repartition<int16_t, decltype(di)> d_shorts;
using ShortPairs = hn::VFromD<decltype(d_shorts)>;
// Elsewhere than on x86, a sum of pairs takes two registers.
inline constexpr int kPairTileVectors = HWY_ARCH_X86 ? kTileVectors : 2;

// Spreads a head's outliers over its dimensions, so that one scale serves them all: the orthonormal Walsh-Hadamard
// transform of each block of the largest power of two that divides `size`. It is its own inverse.
inline void hadamard(float* x, int size) {
    const int block = size & -size;
    const Floats norm = hn::Set(df, 1 / std::sqrt(static_cast<float>(block)));
    const Ints lane = hn::Iota(di, 0);
    for (int i = 0; i < size; i += kLanes) {
        Floats own = hn::Mul(load_floats(x + i), norm);
        REPRISE_UNROLL
        for (int step = 1; step < kLanes; step *= 2) {
            const Floats other = hn::TableLookupLanes(own, hn::IndicesFromVec(df, hn::Xor(lane, hn::Set(di, step))));
            const auto second = hn::RebindMask(df, hn::TestBit(lane, hn::Set(di, step)));
            own = hn::Add(other, hn::IfThenElse(second, hn::Neg(own), own));
        }
        hn::StoreU(own, df, x + i);
    }
    for (int step = kLanes; step < block; step *= 2) {
        for (int i = 0; i < size; i += kLanes) {
            if ((i & step) != 0) continue;
            const Floats first = load_floats(x + i);
            const Floats second = load_floats(x + i + step);
            hn::StoreU(hn::Add(first, second), df, x + i);
            hn::StoreU(hn::Sub(first, second), df, x + i + step);
        }
    }
}

// These keep every sum of products within 32 bits. Rounding may add to a norm or a total, so they leave some room.
inline constexpr float kMostNorm = 46'300;    // of a query's codes, and of a key's
inline constexpr float kMostValue = 8'191;    // a value's code
inline constexpr float kMostTotal = 262'000;  // of a page's weights

// Writes x / scale, rounded, and returns the scale, which is not finite if any of x is not. It is the least that keeps
// the codes within `limit`, unless `least` is more.
template <class Code>
HWY_INLINE float to_codes(const float* x, int count, float limit, float least, Code* codes) {
    Ints bits = hn::Zero(di);  // compared as integers, NaN is the largest magnitude
    for (int i = 0; i < count; i += kLanes) bits = hn::Max(bits, hn::BitCast(di, hn::Abs(load_floats(x + i))));
    limit = std::min<float>(limit, std::numeric_limits<Code>::max());
    const float scale = std::max(std::bit_cast<float>(hn::ReduceMax(di, bits)) * (1 / limit), least);
    const Floats inverse = hn::Set(df, scale > 1e-35F ? 1 / scale : 0);
    const hn::Rebind<Code, decltype(di)> d_codes;
    for (int i = 0; i < count; i += kLanes)
        hn::StoreU(hn::DemoteTo(d_codes, hn::NearestInt(hn::Mul(load_floats(x + i), inverse))), d_codes, codes + i);
    return scale;
}

template <class Code>
HWY_INLINE float to_codes_within_norm(const float* x, int count, Code* codes) {
    return to_codes(x, count, kMostNorm, std::sqrt(sum_of_squares(x, count)) * (1 / kMostNorm), codes);
}

// Queries or weights as integers, with a scale for each row.
struct Shorts {
    int16_t* data;
    size_t stride;
    float* scales;

    static Shorts take(Scratch& scratch, size_t rows, size_t cols) {
        return {scratch.take<int16_t>(rows * cols), cols, scratch.take<float>(rows)};
    }

    HWY_INLINE void set_query(int row, const float* x, int count) const {
        scales[row] = to_codes_within_norm(x, count, data + row * stride);
    }
};

// The first `terms` of each column of a plane.
struct Factors {
    Plane plane;
    CodedPlane layout;
    int terms;
    const float* col_scales;  // for keys
};

// For the queries from `first` and the columns from `col`: sums = rows . factors, times the columns' scales if there
// are any, and otherwise plus sums * carry.
template <class Code, int kQueries, int kVectors>
HWY_NOINLINE void multiply_pair_tile(const Shorts& rows, const Factors& factors, int first, int col, const float* carry,
                                     const Rows sums) {
    constexpr int kLine = 2 * CodedPlane::kStripCols;
    Ints tile[kQueries][kVectors];
    Ints rest[kQueries][kVectors];
    REPRISE_UNROLL
    for (int q = 0; q < kQueries; ++q) {
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) tile[q][v] = rest[q][v] = hn::Zero(di);
    }
    const size_t at = factors.layout.index(0, col);
    const size_t strip = factors.layout.index(0, CodedPlane::kStripCols);
    const auto* codes = reinterpret_cast<const Code*>(factors.plane.data) + at;
    const auto* upcoming = reinterpret_cast<const Code*>(first == 0 ? factors.plane.upcoming : factors.plane.data) + at;
    const int16_t* terms = rows.data + first * rows.stride;
    const size_t stride = rows.stride;
#pragma GCC unroll 2
    for (const int16_t* end = terms + factors.terms; terms < end; terms += 2, codes += kLine, upcoming += kLine) {
        ShortPairs line[kVectors];
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            const size_t offset = 2 * v * kLanes / kLine * strip + 2 * v * kLanes % kLine;
            if (2 * v * kLanes % kLine == 0) prefetch_line(upcoming + offset);
            if constexpr (sizeof(Code) == 1) {
                line[v] = hn::PromoteTo(d_shorts, hn::LoadU(hn::Rebind<Code, decltype(d_shorts)>(), codes + offset));
            } else {
                line[v] = hn::LoadU(d_shorts, codes + offset);
            }
            pin(line[v]);
        }
        REPRISE_UNROLL
        for (int q = 0; q < kQueries; ++q) {
            int32_t two = 0;
            hwy::CopyBytes<sizeof two>(terms + q * stride, &two);
            const ShortPairs factor = hn::BitCast(d_shorts, hn::Set(di, two));
            REPRISE_UNROLL
            for (int v = 0; v < kVectors; ++v) {
                tile[q][v] = hn::ReorderWidenMulAccumulate(di, factor, line[v], tile[q][v], rest[q][v]);
                pin(tile[q][v]);
            }
        }
    }
    const auto finish = [&](const auto& result) REPRISE_INLINE_LAMBDA {
        const float* row_scales = rows.scales + first;
        REPRISE_UNROLL
        for (int q = 0; q < kQueries; ++q) {
            const Floats scale = hn::Set(df, row_scales[q]);
            REPRISE_UNROLL
            for (int v = 0; v < kVectors; ++v) {
                float* sum = sums[first + q] + col + v * kLanes;
                const Floats product = hn::ConvertTo(df, hn::RearrangeToOddPlusEven(tile[q][v], rest[q][v]));
                hn::Store(result(hn::Mul(product, scale), q, v, sum), df, sum);
            }
        }
    };
    if (const float* col_scales = factors.col_scales) {
        finish([&](Floats product, int /*q*/, int v, const float* /*sum*/)
                   REPRISE_INLINE_LAMBDA { return hn::Mul(product, load_floats(col_scales + col + v * kLanes)); });
    } else {
        finish([&](Floats product, int q, int /*v*/, const float* sum) REPRISE_INLINE_LAMBDA {
            return hn::MulAdd(load_floats(sum), hn::Set(df, carry[first + q]), product);
        });
    }
}

template <class Code>
void multiply(int queries, const Shorts& rows, const Factors& factors, const float* carry, Rows sums) {
    const int cols = factors.layout.cols;
    for (int col = 0; col < cols;) {
        const bool wide = cols - col >= kPairTileVectors * kLanes;
        for (int q = 0; q < queries; q += kTileQueries) {
            with_constant<kTileQueries>(queries - q, [&]<int kQueries>() HWY_ATTR {
                (wide ? multiply_pair_tile<Code, kQueries, kPairTileVectors>
                      : multiply_pair_tile<Code, kQueries, 1>)(rows, factors, q, col, carry, sums);
            });
        }
        col += wide ? kPairTileVectors * kLanes : kLanes;
    }
}

template <class Code>
const float* scales_of(Plane plane, int size) {
    const size_t at = kPageTokens * sizeof(Code) * size;
    prefetch_bytes(plane.upcoming + at, kPageTokens * sizeof(float));
    return reinterpret_cast<const float*>(plane.data + at);
}

template <class Code>
void score_coded(int count, const Shorts& queries, Plane keys, int size, Rows scores) {
    multiply<Code>(count, queries, {keys, CodedPlane::of_keys(size), size, scales_of<Code>(keys, size)}, nullptr,
                   scores);
}

// sums = sums * carry + weights . values. The values' scales go into the weights, which `rounded` has room for.
template <class Code>
void mix_coded(int count, Rows weights, const Shorts& rounded, Plane values, int size, int tokens, const float* carry,
               Rows sums) {
    const float* scales = scales_of<Code>(values, size);
    for (int q = 0; q < count; ++q) {
        alignas(kLineBytes) float scaled[kPageTokens];
        Floats total = hn::Zero(df);
        REPRISE_UNROLL
        for (int i = 0; i < kPageTokens; i += kLanes) {
            // A position that the query cannot see may have any scale, even NaN.
            const Floats weight = load_floats(weights[q] + i);
            const Floats product =
                hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(df)), hn::Mul(weight, load_floats(scales + i)));
            hn::Store(product, df, scaled + i);
            total = hn::Add(total, product);
        }
        rounded.scales[q] = to_codes(scaled, kPageTokens, kMostTotal, hn::ReduceSum(df, total) * (1 / kMostTotal),
                                     rounded.data + q * rounded.stride);
    }
    multiply<Code>(count, rounded, {values, CodedPlane::of_values(size), tokens, nullptr}, carry, sums);
}

template <class Code>
void store_coded(const float* key, const float* value, int size, int spot, std::byte* planes, Scratch scratch) {
    auto* turned = scratch.take<float>(size);
    auto* codes = scratch.take<Code>(size);
    auto* plane = reinterpret_cast<Code*>(planes);
    for (const bool is_key : {true, false}) {
        copy_floats(is_key ? key : value, turned, size);
        if (sizeof(Code) == 1) hadamard(turned, size);
        auto* scales = reinterpret_cast<float*>(plane + kPageTokens * size);
        if (is_key) {
            scales[spot] = to_codes_within_norm(turned, size, codes);
            for (int i = 0; i < size; i += 2)
                hwy::CopyBytes<2 * sizeof(Code)>(codes + i, plane + CodedPlane::of_keys(size).index(i, spot));
        } else {
            scales[spot] = to_codes(turned, size, kMostValue, 0, codes);
            for (int i = 0; i < size; ++i) plane[CodedPlane::of_values(size).index(spot, i)] = codes[i];
        }
        plane = reinterpret_cast<Code*>(scales + kPageTokens);
    }
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
