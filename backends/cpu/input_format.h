#pragma once

#include <cstddef>

#include "backends/weights/quant_layout.h"
#include "platform/mapped_memory.h"

namespace reprise::cpu {

// The input of a matmul is cut into records: this many columns of one row, with all that a tile needs of them. Records
// lie as [columns][row], so a tile may begin at any row, and finds its other rows at constant offsets.
inline constexpr int kRecordCols = 256;

// The form in which a weight type meets its input. Types with equal formats share one converted input.
// A record holds the values, then the starts, the sums and the scales.
struct InputFormat {
    int value_bytes = 4;  // floats, bf16 with each pair of columns swapped, or int8 codes, which the rest describes
    int block = 0;        // columns with one scale
    int group = 0;
    int limit = 0;        // of a code's magnitude
    bool paired = false;  // in the order of kPairedColumns
    // Sums of each group's codes, to meet the weights' mins: int16, or in blocks of one group a float times the scale.
    bool has_sums = false;

    // A tile multiplies unsigned weights, which are `offset` too large. It makes up for that by starting the dot
    // product of every `start_cols` columns at -offset times the sum of their codes.
    int offset = 0;
    int start_cols = 0;
    bool short_starts =
        false;  // a start is two int16: one for the first two columns of each quad, and one for the rest
    bool winograd_starts = false;  // each group has a further start, for Winograd's products

    bool operator==(const InputFormat&) const = default;

    [[nodiscard]] constexpr bool has_codes() const { return value_bytes == 1; }
    [[nodiscard]] constexpr int starts() const { return offset == 0 ? 0 : kRecordCols / start_cols; }
    [[nodiscard]] constexpr int starts_at() const { return kRecordCols * value_bytes; }
    [[nodiscard]] constexpr int winograd_starts_at() const { return starts_at() + 4 * starts(); }
    [[nodiscard]] constexpr int sums_at() const {
        return winograd_starts_at() + (winograd_starts ? 4 * kRecordCols / group : 0);
    }
    [[nodiscard]] constexpr int scales_at() const {
        return sums_at() + (has_sums ? (block == group ? 4 : 2) * kRecordCols / group : 0);
    }
    [[nodiscard]] constexpr int record_bytes() const {
        return static_cast<int>(round_up(scales_at() + (has_codes() ? 4 * kRecordCols / block : 0), 32));
    }
    [[nodiscard]] constexpr size_t row_bytes(int cols) const {
        return round_up(cols, kRecordCols) / kRecordCols * record_bytes();
    }
};

// No record of codes is longer.
inline constexpr int kMostCodeRecordBytes = 416;

// Whether a type's codes are small enough to be added to the input's within a byte, as Winograd's products need.
constexpr bool suits_winograd(const QuantLayout& layout) {
    return layout.bits == 4 && !layout.has_levels();
}

// Types that suit Winograd's products leave room for them on every CPU. Their own rounding dwarfs what that adds.
constexpr int input_limit(const QuantLayout& layout) {
    return suits_winograd(layout) ? 120 : 127;
}

}  // namespace reprise::cpu
