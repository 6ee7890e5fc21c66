#pragma once

#include <cstddef>
#include <optional>

#include "backends/gpu/device.h"

namespace reprise {

// In all of these, `memory` is what is available on the host. Any GPU but a discrete one takes from that.

// The most that --vram can give.
size_t most_vram(const gpu::DeviceInfo& device, size_t memory);

// The most to take on a GPU. Without --vram it moves in coarse steps, so that what other programs hold seldom changes
// it.
size_t vram_budget(const gpu::DeviceInfo& device, size_t memory, std::optional<size_t> vram);

// What a GPU that takes `vram` leaves for --ram. A discrete one sets no limit.
size_t most_ram_beside(const gpu::DeviceInfo& device, size_t memory, size_t vram);

}  // namespace reprise
