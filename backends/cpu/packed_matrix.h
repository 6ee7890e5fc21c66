#pragma once

#include <hwy/base.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "backends/cpu/panel_layout.h"
#include "backends/weights/matrix.h"

namespace reprise::cpu {

template <WeightType kType>
using FloatOf = std::conditional_t<kType == WeightType::kF32, float,
                                   std::conditional_t<kType == WeightType::kF16, hwy::float16_t, hwy::bfloat16_t>>;

// A matrix cut into panels of rows that are interleaved without loss. The last panel is padded with zero weights.
// Float types are interleaved column by column, and BF16 by words of two columns, with the first in the high half.
struct PackedMatrix {
    WeightType type = WeightType::kF32;
    int rows = 0;
    int cols = 0;
    int panel_rows = 0;
    size_t panel_bytes = 0;
    uint8_t* data = nullptr;  // zeroed, and owned by the caller
    bool mapped = false;      // `data` is a file's, and may have to be read from the disk

    PackedMatrix(const Matrix& source, int panel_rows);

    [[nodiscard]] int panels() const { return (rows + panel_rows - 1) / panel_rows; }
    [[nodiscard]] size_t bytes() const { return panels() * panel_bytes; }
    [[nodiscard]] uint8_t* panel(int index) const { return data + index * panel_bytes; }

    // Stores whole rows in their file layout from `first` on.
    void pack_rows(int first, std::span<const std::byte> source) const;
    void unpack_row(int row, float* out) const;
};

}  // namespace reprise::cpu
