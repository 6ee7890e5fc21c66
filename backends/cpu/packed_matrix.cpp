#include "backends/cpu/packed_matrix.h"

#include "backends/cpu/panel_block.h"

namespace reprise::cpu {
namespace {

Lane lane_of(const PackedMatrix& matrix, int row) {
    return {matrix.panel(row / matrix.panel_rows), static_cast<size_t>(matrix.panel_rows),
            static_cast<size_t>(row % matrix.panel_rows)};
}

template <WeightType kType>
FloatOf<kType>& float_at(const Lane& lane, size_t col) {
    constexpr size_t kTogether = kType == WeightType::kBF16 ? 2 : 1;
    const size_t word = col / kTogether * lane.panel_rows + lane.row;
    return reinterpret_cast<FloatOf<kType>*>(lane.panel)[(word + 1) * kTogether - 1 - col % kTogether];
}

}  // namespace

PackedMatrix::PackedMatrix(const Matrix& source, int panel_rows)
    : type(source.type), rows(source.rows), cols(source.cols), panel_rows(panel_rows) {
    const PanelLayout layout = panel_layout(type);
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
                    put_block<panel_layout(kType)>(block, lane.from(b * panel_layout(kType).block_bytes()));
                } else {
                    float_at<kType>(lane, b) = read_at<FloatOf<kType>>(bytes);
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
                const FileBlock block =
                    get_block<panel_layout(kType)>(lane.from(b * panel_layout(kType).block_bytes()));
                block.decode<layout_of(kType)>(out + b * kInfo.block_values);
            } else {
                out[b] = hwy::ConvertScalarTo<float>(float_at<kType>(lane, b));
            }
        }
    });
}

}  // namespace reprise::cpu
