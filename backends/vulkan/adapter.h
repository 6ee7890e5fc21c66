#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/device.h"
#include "backends/vulkan/api.h"

namespace reprise::vulkan {

// An f16 cooperative matrix of m x k times one of k x n gives m x n sums in f32.
struct MatrixShape {
    int m = 0;
    int n = 0;
    int k = 0;

    bool operator==(const MatrixShape&) const = default;
};

// A physical device, and what it offers.
struct Adapter {
    VkPhysicalDevice handle = VK_NULL_HANDLE;
    gpu::DeviceInfo info;
    VkPhysicalDeviceMemoryProperties memory{};
    uint32_t compute_family = 0;
    std::optional<uint32_t> transfer_family;  // a copy engine, which works beside the steps
    bool sets_lanes = false;                  // it has several subgroup sizes, and pipelines name theirs
    bool keeps_small_halves = false;          // it can be told not to flush subnormal 16-bit floats
    MatrixShape matrix_shape;                 // with info.has_matrix_units

    // The fastest of the `allowed` memory types for a place.
    [[nodiscard]] uint32_t memory_type(gpu::Place place, uint32_t allowed) const;
};

std::vector<Adapter> find_adapters(const Api& vk);

// With the features that the kernels need, and one queue from each family.
VkDevice create_device(const Api& vk, const Adapter& adapter);

}  // namespace reprise::vulkan
