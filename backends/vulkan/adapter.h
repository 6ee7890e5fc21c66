#pragma once

#include <optional>
#include <span>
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
    uint32_t vendor = 0;  // its PCI id
    VkPhysicalDeviceMemoryProperties memory{};
    uint32_t compute_family = 0;
    std::optional<uint32_t> transfer_family;  // a copy engine, which works beside the steps
    bool sets_lanes = false;                  // it has several subgroup sizes, and pipelines name theirs
    bool keeps_small_halves = false;          // it can be told not to flush subnormal 16-bit floats
    MatrixShape matrix_shape;                 // with info.has_matrix_units

    // The `allowed` memory types to try for a place, the fastest first. Each is of another heap, which can hold
    // `bytes`.
    [[nodiscard]] std::vector<uint32_t> memory_types(gpu::Place place, uint32_t allowed = ~0U, size_t bytes = 0) const;

    // These three take what the driver says.
    // After `memory`. `budget` is null if it gives none.
    void count_memory(const VkPhysicalDeviceMemoryBudgetPropertiesEXT* budget);
    void choose_lanes(uint32_t least, uint32_t most, uint32_t usual);
    // After the lanes.
    void choose_matrix_shape(std::span<const VkCooperativeMatrixPropertiesKHR> offers);
};

std::vector<Adapter> find_adapters(const Api& vk);

// With the features that the kernels need, and one queue from each family.
VkDevice create_device(const Api& vk, const Adapter& adapter);

}  // namespace reprise::vulkan
