#include "backends/split/streamed_type.h"

#include <algorithm>

#include "backends/cpu/kernels/matmul.h"

namespace reprise::split {

gpu::StreamedParams streamed_params(WeightType type) {
    const cpu::TileTraits tiles = cpu::tile_traits(type);
    // Every sum is a multiple of the last bit of a weight times that of an input, so it is not subnormal if those make
    // 2^-126 or more. An input of 2^-60 ends at 2^-83, which leaves 2^-43. Halves, even in eighths, end above that.
    gpu::StreamedParams params{.panel_rows = cpu::panel_rows(),
                               .record_bytes = tiles.input.record_bytes(),
                               .least_weight = 0x1p-36F,
                               .least_input = 0x1p-60F};
    if (type == WeightType::kF32) params.least_weight = params.least_input = 0x1p-40F;
    if (!is_quantized(type)) {
        params.flags = (type == WeightType::kBF16 ? gpu::kStreamedBrainFloat : 0) |
                       (tiles.input.value_bytes == 2 ? gpu::kStreamedBrainInputs : 0);
        params.block = 1;
        params.block_bytes = info_of(type).block_bytes;
        return params;
    }
    const cpu::PanelLayout layout = cpu::panel_layout(type);
    params.flags = (layout.has_min ? gpu::kStreamedHasMin : 0) | (layout.has_levels() ? gpu::kStreamedHasLevels : 0) |
                   (layout.has_nibble_scales() ? gpu::kStreamedNibbleScales : 0) |
                   (layout.hides_scale() ? gpu::kStreamedHidesScale : 0) |
                   (layout.exponent_scale ? gpu::kStreamedExponentScale : 0) |
                   (tiles.sums_integers ? gpu::kStreamedSumsIntegers : 0);
    params.input_sums_at = tiles.input.sums_at();
    params.input_scales_at = tiles.input.scales_at();
    params.block = layout.block;
    params.group = layout.group;
    params.bits = layout.bits;
    params.offset = layout.offset;
    params.block_bytes = layout.block_bytes();
    params.scales_at = layout.scales_at();
    params.mins_at = layout.mins_at();
    params.shared_signs_at = layout.shared_signs_at();
    params.planes_at = layout.plane_at(0);
    params.planes = layout.planes();
    params.spans_at = layout.span_at(0);
    params.span_bytes = layout.span_bytes();
    params.index_words = layout.has_codebook() ? layout.span_index_words() : 0;
    params.sign_columns = layout.sign_columns;
    params.scale_unit = 1.0F / static_cast<float>(layout.scale_divisor);
    return params;
}

std::vector<std::byte> chunk_head(WeightType type) {
    static_assert(sizeof(gpu::StreamedJob) <= gpu::kChunkLevelsAt);
    static_assert(gpu::kChunkEntriesAt + sizeof kIq1Entries == gpu::kChunkPanelsAt);
    const QuantLayout layout = layout_of(type);
    std::vector<std::byte> head(gpu::kChunkPanelsAt);
    for (int i = 0; i < 16; ++i) head[gpu::kChunkLevelsAt + 4 * i] = static_cast<std::byte>(layout.level_values()[i]);
    std::ranges::copy(std::as_bytes(entries_of(layout.codebook)), head.begin() + gpu::kChunkEntriesAt);
    return head;
}

}  // namespace reprise::split
