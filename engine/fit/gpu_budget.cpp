#include "engine/fit/gpu_budget.h"

#include <algorithm>
#include <cstdint>

#include "platform/bytes.h"

namespace reprise {
namespace {

constexpr size_t kVramHeadroom = kGiB / 4;

// What a GPU takes of the host's memory cannot be swapped out, so a system that runs short has no way back.
size_t system_reserve(const gpu::DeviceInfo& device, size_t memory) {
    return std::min(std::clamp(device.total_memory / 16, 3 * kGiB / 2, 8 * kGiB), memory / 4);
}

// For the server itself, its requests and perhaps the embedding.
size_t least_ram(size_t memory) {
    return std::min(kGiB, memory / 4);
}

size_t vram_leaving(const gpu::DeviceInfo& device, size_t memory, size_t kept) {
    return std::min(device.free_memory, device.carve_out + memory - kept);
}

}  // namespace

size_t most_vram(const gpu::DeviceInfo& device, size_t memory) {
    return device.type == gpu::DeviceType::kDiscrete ? device.free_memory
                                                     : vram_leaving(device, memory, least_ram(memory));
}

size_t vram_budget(const gpu::DeviceInfo& device, size_t memory, std::optional<size_t> vram) {
    const size_t free = most_vram(device, memory);
    if (vram) return *vram <= free ? *vram : free / kVramHeadroom * kVramHeadroom;
    if (device.type != gpu::DeviceType::kDiscrete) {
        // Its driver, too, needs some of the heaps.
        const size_t most = std::min(free - std::min(free, kVramHeadroom),
                                     vram_leaving(device, memory, least_ram(memory) + system_reserve(device, memory)));
        const size_t step = most >= 8 * kGiB ? kGiB : kVramHeadroom;
        return most / step * step;
    }
    const size_t total = device.total_memory;
    const size_t desktop = std::min(std::clamp(total / 8, 3 * kGiB / 2, 2 * kGiB), total / 3);
    size_t budget = total - desktop;
    while (budget > 0 && budget + kVramHeadroom > free) budget -= std::min(budget, kGiB);
    return budget;
}

// A --vram beyond the default comes out of the system's reserve.
size_t most_ram_beside(const gpu::DeviceInfo& device, size_t memory, size_t vram) {
    if (device.type == gpu::DeviceType::kDiscrete) return SIZE_MAX;
    const size_t left = memory - std::min(memory, vram - std::min(vram, device.carve_out));
    return std::max(left - std::min(left, system_reserve(device, memory)), std::min(left, least_ram(memory)));
}

}  // namespace reprise
