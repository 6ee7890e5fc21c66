#include "backends/gpu/workspace.h"

#include <algorithm>

#include "backends/gpu/allocation.h"
#include "backends/gpu/kernels/params.h"

namespace reprise::gpu {
namespace {

constexpr size_t kLargeDevice = size_t{20} << 30;
constexpr size_t kFirstValue = 5;

size_t row_bytes(int width) {
    return sizeof(float) * stride_of(width);
}

// In the order of Workspace's functions, and then the values.
std::vector<size_t> sizes_of(const Program& program, StepLimits limits) {
    const AttentionShape& attention = program.attention;
    const Matrix& head = program.matrices[program.head];
    std::vector<size_t> sizes{limits.rows * row_bytes(std::ranges::max(program.value_widths)),
                              row_bytes(attention.head_size + 4) * kMaxSplitRows * attention.heads * kAttendParts,
                              limits.tile_rows * row_bytes(head.cols), limits.tile_rows * row_bytes(head.rows),
                              sizeof(Token) * 2 * limits.results()};
    for (const int width : program.value_widths) sizes.push_back(limits.rows * row_bytes(width));
    return sizes;
}

}  // namespace

StepLimits::StepLimits(const DeviceInfo& device) {
    const bool discrete = device.type == DeviceType::kDiscrete;
    const bool large = discrete && device.free_memory >= kLargeDevice;
    rows = large ? 2048 : discrete ? 512 : 256;
    tile_rows = large ? 128 : 32;
}

size_t Workspace::bytes_for(const Program& program, const DeviceInfo& device) {
    return total_bytes(sizes_of(program, StepLimits(device)));
}

Workspace::Workspace(const Program& program, Device& device)
    : widths_(program.value_widths),
      regions_(allocate_pieces(device, sizes_of(program, StepLimits(device.info())), memory_)) {}

Address Workspace::value(ValueId id, int row) const {
    return regions_[kFirstValue + id].address() + row * row_bytes(widths_[id]);
}

}  // namespace reprise::gpu
