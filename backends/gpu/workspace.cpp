#include "backends/gpu/workspace.h"

#include <algorithm>

#include "backends/gpu/allocation.h"
#include "backends/gpu/kernels/experts.h"
#include "backends/gpu/kernels/recurrences.h"

namespace reprise::gpu {
namespace {

constexpr size_t kLargeDevice = size_t{20} << 30;
constexpr size_t kPartsBytesPerRow = size_t{32} << 10;

size_t row_bytes(int width) {
    return sizeof(float) * stride_of(width);
}

template <class Kind, class... Kinds>
constexpr bool kIsOneOf = (std::is_same_v<Kind, Kinds> || ...);

// These fit in kScratch and kMatmulParts.
template <class Kind>
constexpr bool kNeedsNoMoreScratch =
    kIsOneOf<Kind, EmbedOp, NormOp, LayerNormOp, MatmulOp, GatedAddOp, ShiftOp, MixOp, Wkv4Op, StoreKvOp>;

}  // namespace

std::vector<size_t> Workspace::sizes_for(const Program& program, StepLimits limits) {
    std::vector<size_t> sizes(kFirstValue);
    const auto cover = [&](Area area, size_t bytes) { sizes[area] = std::max(sizes[area], bytes); };
    const Matrix& head = program.matrices[program.head];
    const int widest = std::ranges::max(program.value_widths);
    cover(kScratch, std::max(limits.rows * row_bytes(widest), 2 * rounded_bytes(limits.rows, widest)));
    cover(kHeadInput, limits.tile_rows * row_bytes(head.cols));
    cover(kLogits, limits.tile_rows * row_bytes(head.rows));
    cover(kSampled, sizeof(Token) * 2 * limits.samples());
    cover(kMatmulParts, limits.rows * kPartsBytesPerRow);
    const auto cover_op = [&]<class Kind>(const Kind& op) {
        if constexpr (std::is_same_v<Kind, AttendOp>) {
            cover(kAttentionParts, row_bytes(op.shape.head_size + 4) * op.shape.heads * limits.attention_parts());
        } else if constexpr (std::is_same_v<Kind, DeltaRuleOp>) {
            const int width = DELTA_STEP_WIDTH(op.shape.conv_channels(), op.shape.value_heads);
            cover(kScratch, limits.prepared_steps() * row_bytes(width));
        } else if constexpr (std::is_same_v<Kind, Wkv7Op>) {
            cover(kScratch, limits.prepared_steps() * row_bytes(WKV_STEP_WIDTH(program.width(op.key), op.head_size)));
        } else if constexpr (std::is_same_v<Kind, ExpertsOp>) {
            const size_t seats = static_cast<size_t>(limits.rows) * op.used;
            cover(kSeatPass, sizeof(Pass));
            cover(kChoices, seats * sizeof(Choice));
            cover(kSources, seats * sizeof(int));
            for (const Area area : {kUpTiles, kDownTiles}) cover(area, seats * sizeof(RowTile));
            cover(kInner, seats * row_bytes(program.matrices[op.down].cols));
            cover(kScratch, rounded_bytes(limits.rows * op.used, program.matrices[op.down].cols));
            cover(kResults, seats * row_bytes(program.value_widths[op.out]));
        } else {
            static_assert(kNeedsNoMoreScratch<Kind>, "say here what scratch this op takes");
        }
    };
    for_each_op(program, [&](const Op& op) { std::visit(cover_op, op); });
    for (const int width : program.value_widths) sizes.push_back(limits.rows * row_bytes(width));
    return sizes;
}

StepLimits::StepLimits(const DeviceInfo& device, int least_rows) {
    const bool software = device.type == DeviceType::kSoftware;
    const bool large = !software && device.free_memory >= kLargeDevice;
    rows = std::max(least_rows, large ? 2048 : software ? 256 : 512);
    tile_rows = large ? 128 : 32;
}

size_t Workspace::bytes_for(const Program& program, StepLimits limits) {
    return total_bytes(sizes_for(program, limits));
}

Workspace::Workspace(const Program& program, Device& device, StepLimits limits)
    : widths_(program.value_widths),
      sizes_(sizes_for(program, limits)),
      regions_(allocate_pieces(device, sizes_, memory_)) {}

ExpertBuffers Workspace::experts() const {
    return {at(kSeatPass), at(kChoices), at(kSources), at(kUpTiles), at(kDownTiles), at(kInner), at(kResults)};
}

Address Workspace::value(ValueId id, int row) const {
    return regions_[kFirstValue + id].address() + row * row_bytes(widths_[id]);
}

}  // namespace reprise::gpu
