#include "backends/weights/half.h"

#include <hwy/base.h>

#include <catch2/catch_test_macros.hpp>

namespace reprise::test {

TEST_CASE("16-bit floats convert as Highway's do") {
    const auto same = [](float ours, float theirs) {
        return std::isnan(theirs) ? std::isnan(ours) : std::bit_cast<uint32_t>(ours) == std::bit_cast<uint32_t>(theirs);
    };
    int wrong = 0;
    for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
        const auto half = static_cast<Float16>(bits);
        wrong += !same(widen(half), hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(static_cast<uint16_t>(bits))));
    }
    // Every tie, and both of its neighbours.
    for (uint32_t high = 0; high < 1 << 20; ++high) {
        for (const int offset : {-1, 0, 1}) {
            const auto x = std::bit_cast<float>((high << 12) + offset);
            wrong += !same(widen(to_float16(x)), hwy::F32FromF16(hwy::F16FromF32(x)));
            // As bits, since clang's own type for these flushes subnormals on processors with AVX-512 BF16.
            const uint32_t rounded = hwy::detail::F32BitsToBF16Bits(std::bit_cast<uint32_t>(x));
            wrong += !same(widen(to_bfloat16(x)), std::bit_cast<float>(rounded << 16));
        }
    }
    CHECK(wrong == 0);
}

}  // namespace reprise::test
