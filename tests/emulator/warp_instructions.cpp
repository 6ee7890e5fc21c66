// Shuffles and matrix products, with the layouts of NVIDIA's PTX manual.
#include "tests/emulator/warp_instructions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "tests/emulator/workgroup.h"

namespace reprise::emulator {
namespace {

MatrixCounts counts;

template <class Operands>
Operands& of_lane(void* const* operands, int lane) {
    return *static_cast<Operands*>(operands[lane]);
}

void shuffle_xor(void* const* operands) {
    std::array<uint32_t, kLanes> values;
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = of_lane<Shuffle>(operands, lane).value;
    for (int lane = 0; lane < kLanes; ++lane) {
        auto& shuffle = of_lane<Shuffle>(operands, lane);
        shuffle.value = values[(lane ^ shuffle.mask) & (kLanes - 1)];
    }
}

using Left = std::array<std::array<double, 16>, 16>;  // [row][k]
using Right = std::array<std::array<double, 8>, 16>;  // [k][column]
using Sums = std::array<std::array<float, 4>, kLanes>;

template <class Operands>
Left left_of(void* const* operands) {
    Left a;
    for (int lane = 0; lane < kLanes; ++lane) {
        for (int i = 0; i < 4; ++i) {
            const uint32_t pair = of_lane<Operands>(operands, lane).a[i];
            double* const at = &a[lane / 4 + i % 2 * 8][lane % 4 * 2 + i / 2 * 8];
            at[0] = kHalfValues[pair & 0xFFFF];
            at[1] = kHalfValues[pair >> 16];
        }
    }
    return a;
}

// As on a GPU, 16 exact products and the old sum are added and then rounded once. A GPU truncates, so last bits differ.
void multiply_add(const Left& a, const Right& b, Sums& sums) {
    for (int row = 0; row < 16; ++row) {
        std::array<double, 8> line{};
        for (int k = 0; k < 16; ++k) {
#pragma GCC unroll 8
            for (int column = 0; column < 8; ++column) line[column] += a[row][k] * b[k][column];
        }
        for (int column = 0; column < 8; ++column) {
            float& sum = sums[row % 8 * 4 + column / 2][row / 8 * 2 + column % 2];
            sum = static_cast<float>(sum + line[column]);
        }
    }
}

void mma(void* const* operands) {
    ++counts.mma;
    Right b;
    Sums sums;
    for (int lane = 0; lane < kLanes; ++lane) {
        const auto& own = of_lane<Mma>(operands, lane);
        for (int i = 0; i < 4; ++i) {
            b[lane % 4 * 2 + i % 2 + i / 2 * 8][lane / 4] = kHalfValues[own.b[i / 2] >> i % 2 * 16 & 0xFFFF];
        }
        std::ranges::copy(own.sums, sums[lane].begin());
    }
    multiply_add(left_of<Mma>(operands), b, sums);
    for (int lane = 0; lane < kLanes; ++lane) std::ranges::copy(sums[lane], of_lane<Mma>(operands, lane).sums);
}

void byte_mma(void* const* operands) {
    ++counts.mma;
    using Line = std::array<int8_t, 32>;  // along k
    std::array<Line, 16> a;
    std::array<Line, 8> b;
    for (int lane = 0; lane < kLanes; ++lane) {
        const auto& own = of_lane<ByteMma>(operands, lane);
        for (int i = 0; i < 4; ++i) std::memcpy(&a[lane / 4 + i % 2 * 8][lane % 4 * 4 + i / 2 * 16], &own.a[i], 4);
        for (int i = 0; i < 2; ++i) std::memcpy(&b[lane / 4][lane % 4 * 4 + i * 16], &own.b[i], 4);
    }
    for (int lane = 0; lane < kLanes; ++lane) {
        for (int i = 0; i < 4; ++i) {
            const Line& row = a[lane / 4 + i / 2 * 8];
            of_lane<ByteMma>(operands, lane).sums[i] +=
                std::inner_product(row.begin(), row.end(), b[lane % 4 * 2 + i % 2].begin(), 0);
        }
    }
}

void tf32_mma(void* const* operands) {
    ++counts.mma;
    const auto value_of = [](uint32_t bits) { return double{std::bit_cast<float>(bits & 0xFFFFE000)}; };
    for (int lane = 0; lane < kLanes; ++lane) {
        for (int i = 0; i < 4; ++i) {
            double products = 0;
            for (int k = 0; k < 4; ++k) {
                products += value_of(of_lane<Mma>(operands, lane / 4 * 4 + k).a[i / 2]) *
                            value_of(of_lane<Mma>(operands, (lane % 4 * 2 + i % 2) * 4 + k).b[0]);
            }
            float& sum = of_lane<Mma>(operands, lane).sums[i];
            sum = static_cast<float>(sum + products);
        }
    }
}

using Column = std::array<uint16_t, 16>;

// A column of the B that a matrix descriptor names. Runs of eight columns lie a stride apart, and a column's two runs
// of eight values lie the leading offset apart, or side by side under a swizzle.
Column column_of(uint64_t descriptor, int column) {
    const auto field = [&](int shift) { return static_cast<uint32_t>(descriptor >> shift & 0x3FFF) * 16; };
    if ((descriptor >> 49 & 7) != 0) fail("a matrix descriptor's base offset is not emulated");
    const uint32_t width = std::array{16, 128, 64, 32}[descriptor >> 62];  // of the swizzle, in bytes
    Column values;
    for (int run = 0; run < 2; ++run) {
        uint32_t address =
            field(0) + column / 8 * field(32) + column % 8 * width + run * (width == 16 ? field(16) : 16);
        address ^= address / 128 % (width / 16) * 16;
        if (address + 16 > shared_memory().size()) fail("a matrix descriptor points outside shared memory");
        std::memcpy(&values[8 * run], &shared_memory()[address], 16);
    }
    return values;
}

// A warp's products between begin_products() and end_products(). Warps of a warpgroup need not keep in step.
struct Products {
    // Eight columns of sums. The lanes' own are poisoned until these land.
    struct Pending {
        std::array<float*, kLanes> homes;
        Sums sums;
    };
    struct Read {
        uint64_t descriptor;
        int column;
        Column values;
    };

    bool begun = false;
    std::map<const float*, Pending> pending;  // by the first lane's home
    std::vector<Read> reads;
};

std::map<unsigned, Products> products_by_warp;

Products& own_products() {
    return products_by_warp[thread_index.x / kLanes];
}

Sums& pending_sums(Products& products, void* const* operands, int first_column) {
    const auto home_of = [&](int lane) { return of_lane<WarpgroupMma>(operands, lane).sums + first_column / 2; };
    const auto [entry, is_new] = products.pending.try_emplace(home_of(0));
    auto& [homes, sums] = entry->second;
    for (int lane = 0; lane < kLanes && is_new; ++lane) {
        homes[lane] = home_of(lane);
        std::memcpy(sums[lane].data(), homes[lane], sizeof sums[lane]);
        std::memset(homes[lane], kPoison, sizeof sums[lane]);
    }
    return sums;
}

void warpgroup_mma(void* const* operands) {
    ++counts.wgmma;
    Products& products = own_products();
    if (!products.begun) fail("a product comes before begin_products()");
    const auto& first = of_lane<WarpgroupMma>(operands, 0);
    for (int lane = 1; lane < kLanes; ++lane) {
        if (of_lane<WarpgroupMma>(operands, lane).descriptor != first.descriptor) fail("lanes' descriptors differ");
    }
    const Left a = left_of<WarpgroupMma>(operands);
    for (int start = 0; start < first.columns; start += 8) {
        Right b;
        for (int column = 0; column < 8; ++column) {
            const Column values = column_of(first.descriptor, start + column);
            products.reads.push_back({first.descriptor, start + column, values});
            for (int k = 0; k < 16; ++k) b[k][column] = kHalfValues[values[k]];
        }
        multiply_add(a, b, pending_sums(products, operands, start));
    }
}

void end_products(void* const* /*operands*/) {
    Products& products = own_products();
    for (const auto& [descriptor, column, values] : products.reads) {
        if (column_of(descriptor, column) != values) fail("shared memory changed while a product was reading it");
    }
    for (const auto& [key, pending] : products.pending) {
        for (int lane = 0; lane < kLanes; ++lane) std::ranges::copy(pending.sums[lane], pending.homes[lane]);
    }
    products.begun = false;
    products.pending.clear();
    products.reads.clear();
}

}  // namespace

const WarpInstruction kSyncWarp{"a warp's barrier", [](void* const* /*operands*/) {}};
const WarpInstruction kShuffleXor{"a shuffle", shuffle_xor};
const WarpInstruction kMma{"an mma", mma};
const WarpInstruction kByteMma{"an mma of bytes", byte_mma};
const WarpInstruction kTf32Mma{"an mma of tf32", tf32_mma};
const WarpInstruction kBeginProducts{"begin_products()",
                                     [](void* const* /*operands*/) { own_products().begun = true; }};
const WarpInstruction kWarpgroupMma{"a wgmma", warpgroup_mma};
const WarpInstruction kEndProducts{"end_products()", end_products};

MatrixCounts matrix_counts() {
    return counts;
}

void forget_products() {
    products_by_warp.clear();
}

}  // namespace reprise::emulator
