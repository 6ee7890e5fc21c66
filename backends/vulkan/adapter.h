#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/device.h"
#include "backends/vulkan/api.h"

namespace reprise::vulkan {

// A physical device, and what it offers.
struct Adapter {
    VkPhysicalDevice handle = VK_NULL_HANDLE;
    gpu::DeviceInfo info;
    VkPhysicalDeviceMemoryProperties memory{};
    uint32_t compute_family = 0;
    std::optional<uint32_t> transfer_family;  // a copy engine, which works beside the steps
    bool sets_lanes = false;                  // it has several subgroup sizes, and pipelines name theirs
    bool keeps_small_halves = false;          // it can be told not to flush subnormal 16-bit floats
    int matrix_tile = 0;                      // the side of its square f16 cooperative matrices, if it has any

    // The fastest of the `allowed` memory types for a place.
    [[nodiscard]] uint32_t memory_type(gpu::Place place, uint32_t allowed) const;
};

std::vector<Adapter> find_adapters(const Api& vk);

// With the features that the kernels need, and one queue from each family.
VkDevice create_device(const Api& vk, const Adapter& adapter);

}  // namespace reprise::vulkan
