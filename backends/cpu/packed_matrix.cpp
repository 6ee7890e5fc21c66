#include "backends/cpu/packed_matrix.h"

#include <cstring>

#include "backends/weights/file_block.h"

namespace reprise::cpu {
namespace {

// One row's view of a panel: a field that is `at` bytes into the row's share stands beside that field of the others.
struct Lane {
    uint8_t* panel;
    size_t panel_rows;
    size_t row;

    template <class T>
    void put(size_t at, T value) const {
        std::memcpy(panel + at * panel_rows + row * sizeof(T), &value, sizeof value);
    }

    template <class T>
    [[nodiscard]] T get(size_t at) const {
        return read_at<T>(panel + at * panel_rows + row * sizeof(T));
    }
};

Lane lane_of(const PackedMatrix& matrix, int row) {
    return {matrix.panel(row / matrix.panel_rows), static_cast<size_t>(matrix.panel_rows),
            static_cast<size_t>(row % matrix.panel_rows)};
}

template <QuantLayout kLayout>
void put_block(const FileBlock& block, Lane lane, size_t at) {
    constexpr int kQuads = kLayout.quads();
    lane.put(at, block.scale);
    if (kLayout.has_min) lane.put(at + 2, block.min);
    for (int g = 0; g < kLayout.groups(); ++g) {
        if (kLayout.groups() > 1) lane.put(at + kLayout.scale_bytes_at() + g, block.group_scales[g]);
        if (kLayout.groups() > 1 && kLayout.has_min) lane.put(at + kLayout.min_bytes_at() + g, block.group_mins[g]);
        const uint32_t* quads = &block.quads[g * kLayout.quads()];
        const size_t codes = at + kLayout.codes_at() + g * kLayout.group_bytes();
        uint32_t high = 0;
#pragma GCC unroll 8
        for (int q = 0; q < kQuads; ++q) {
            if constexpr (kLayout.bits == 8) {
                lane.put(codes + 4 * q, quads[q]);
            } else {
                if (q % 2 == 0) lane.put(codes + 2 * q, (quads[q] & 0x0F0F0F0F) | (quads[q + 1] & 0x0F0F0F0F) << 4);
                high |= (quads[q] >> 4 & 0x0F0F0F0F) << q * (kLayout.bits - 4);
            }
        }
        if (kLayout.bits == 5 || kLayout.bits == 6) lane.put(codes + kLayout.group_bytes() - 4, high);
    }
}

template <QuantLayout kLayout>
uint32_t get_quad(Lane lane, size_t codes, int q) {
    if constexpr (kLayout.bits == 8) return lane.get<uint32_t>(codes + 4 * q);
    constexpr int kHighBits = kLayout.bits - 4;
    const uint32_t low = lane.get<uint32_t>(codes + q / 2 * 4) >> q % 2 * 4 & 0x0F0F0F0F;
    const uint32_t high = lane.get<uint32_t>(codes + kLayout.group_bytes() - 4) >> q * kHighBits;
    return low | (high & 0x01010101 * ((1 << kHighBits) - 1)) << 4;
}

template <QuantLayout kLayout>
void get_block(Lane lane, size_t at, float* out) {
    const auto factor = [&](size_t half_at, size_t byte_at) {
        const float whole = hwy::F32FromF16(lane.get<hwy::float16_t>(at + half_at));
        return kLayout.groups() > 1 ? whole * static_cast<float>(lane.get<int8_t>(at + byte_at)) : whole;
    };
    for (int g = 0; g < kLayout.groups(); ++g) {
        const float scale = factor(0, kLayout.scale_bytes_at() + g);
        const float min = kLayout.has_min ? factor(2, kLayout.min_bytes_at() + g) : 0;
        for (int q = 0; q < kLayout.quads(); ++q) {
            const uint32_t quad = get_quad<kLayout>(lane, at + kLayout.codes_at() + g * kLayout.group_bytes(), q);
            for (int i = 0; i < 4; ++i) {
                const int code = static_cast<int>(quad >> 8 * i & 255);
                *out++ =
                    scale * static_cast<float>(kLayout.has_levels ? kIq4Levels[code] : code - kLayout.offset) + min;
            }
        }
    }
}

}  // namespace

PackedMatrix::PackedMatrix(const Matrix& source, int panel_rows)
    : type(source.type), rows(source.rows), cols(source.cols), panel_rows(panel_rows) {
    const QuantLayout layout = layout_of(type);
    const size_t blocks = cols / layout.block;
    panel_bytes = panel_rows * (is_quantized(type) ? blocks * layout.block_bytes() : row_bytes(type, cols));
}

void PackedMatrix::pack_rows(int first, std::span<const std::byte> source) const {
    with_weight_type(type, [&]<WeightType kType>() {
        constexpr WeightTypeInfo kInfo = info_of(kType);
        const size_t blocks = cols / kInfo.block_values;
        const auto* bytes = reinterpret_cast<const uint8_t*>(source.data());
        const uint8_t* end = bytes + source.size();
        for (int row = first; bytes < end; ++row) {
            const Lane lane = lane_of(*this, row);
            for (size_t b = 0; b < blocks; ++b, bytes += kInfo.block_bytes) {
                if constexpr (is_quantized(kType)) {
                    FileBlock block;
                    block.read<kType>(bytes);
                    put_block<layout_of(kType)>(block, lane, b * layout_of(kType).block_bytes());
                } else {
                    lane.put(b * kInfo.block_bytes, read_at<FloatOf<kType>>(bytes));
                }
            }
        }
    });
}

void PackedMatrix::unpack_row(int row, float* out) const {
    const Lane lane = lane_of(*this, row);
    with_weight_type(type, [&]<WeightType kType>() {
        constexpr WeightTypeInfo kInfo = info_of(kType);
        const size_t blocks = cols / kInfo.block_values;
        for (size_t b = 0; b < blocks; ++b) {
            if constexpr (is_quantized(kType)) {
                get_block<layout_of(kType)>(lane, b * layout_of(kType).block_bytes(), out + b * kInfo.block_values);
            } else {
                out[b] = hwy::ConvertScalarTo<float>(lane.get<FloatOf<kType>>(b * kInfo.block_bytes));
            }
        }
    });
}

}  // namespace reprise::cpu
