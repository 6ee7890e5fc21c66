#include "backends/vulkan/adapter.h"

#include <algorithm>
#include <stdexcept>

#include "backends/vulkan/cooperative_matrices.h"

namespace reprise::vulkan {
namespace {

constexpr uint32_t kPreferredLanes = 32;

struct Features {
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
    VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
    VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &v13};
    VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v12};

    explicit Features(bool with_matrices) { v13.pNext = with_matrices ? &matrices : nullptr; }
    Features(const Features&) = delete;
};

bool has_extension(const Api& vk, VkPhysicalDevice handle, std::string_view name) {
    return std::ranges::any_of(
        enumerate(VkExtensionProperties{}, vk.EnumerateDeviceExtensionProperties, handle, nullptr),
        [&](const VkExtensionProperties& extension) { return name == extension.extensionName; });
}

gpu::DeviceType type_of(VkPhysicalDeviceType type) {
    if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return gpu::DeviceType::kDiscrete;
    return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? gpu::DeviceType::kSoftware : gpu::DeviceType::kIntegrated;
}

void find_memory(const Api& vk, Adapter& adapter) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    const bool has_budget = has_extension(vk, adapter.handle, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    VkPhysicalDeviceMemoryProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                 has_budget ? &budget : nullptr};
    vk.GetPhysicalDeviceMemoryProperties2(adapter.handle, &properties);
    adapter.memory = properties.memoryProperties;
    if (adapter.memory.memoryTypeCount == 0) return;  // a device that Mesa makes up, which can only compile
    const uint32_t heap = adapter.memory.memoryTypes[adapter.memory_type(gpu::Place::kDevice, ~0U)].heapIndex;
    adapter.info.total_memory = adapter.memory.memoryHeaps[heap].size;
    adapter.info.free_memory = has_budget
                                   ? budget.heapBudget[heap] - std::min(budget.heapBudget[heap], budget.heapUsage[heap])
                                   : adapter.info.total_memory;
}

bool find_queues(const Api& vk, Adapter& adapter) {
    const auto families =
        enumerate(VkQueueFamilyProperties{}, vk.GetPhysicalDeviceQueueFamilyProperties, adapter.handle);
    const auto first = [&](VkQueueFlags mask, VkQueueFlags wanted) -> std::optional<uint32_t> {
        for (uint32_t i = 0; i < families.size(); ++i) {
            if ((families[i].queueFlags & mask) == wanted) return i;
        }
        return std::nullopt;
    };
    // Long steps on the graphics queue would hold up the desktop.
    std::optional<uint32_t> compute = first(VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT, VK_QUEUE_COMPUTE_BIT);
    if (!compute) compute = first(VK_QUEUE_COMPUTE_BIT, VK_QUEUE_COMPUTE_BIT);
    adapter.compute_family = compute.value_or(0);
    adapter.transfer_family =
        first(VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT, VK_QUEUE_TRANSFER_BIT);
    return compute.has_value();
}

// NOLINTBEGIN(bugprone-invalid-enum-default-initialization): the driver fills these structs in
void find_matrix_shape(const Api& vk, Adapter& adapter) {
    for (const auto& offer :
         enumerate(VkCooperativeMatrixPropertiesKHR{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR},
                   vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR, adapter.handle)) {
        const MatrixShape shape{static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                                static_cast<int>(offer.KSize)};
        if (offer.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && offer.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
            offer.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && offer.ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
            offer.scope == VK_SCOPE_SUBGROUP_KHR && CooperativeMatrices::suits(shape, adapter.info.lanes) &&
            shape.m > adapter.matrix_shape.m) {
            adapter.matrix_shape = shape;
            adapter.info.has_matrix_units = true;
        }
    }
}

// Fills in the rest of the adapter, and returns what it lacks.
std::string examine(const Api& vk, Adapter& adapter) {
    VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
    VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, &v13};
    VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12};
    VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11};
    vk.GetPhysicalDeviceProperties2(adapter.handle, &core);
    const bool offers_matrices = has_extension(vk, adapter.handle, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    Features features(offers_matrices);
    vk.GetPhysicalDeviceFeatures2(adapter.handle, &features.core);

    find_memory(vk, adapter);
    adapter.info.driver = std::string(v12.driverName) + " " + v12.driverInfo;
    adapter.info.max_allocation = std::min(v11.maxMemoryAllocationSize, v13.maxBufferSize);
    adapter.keeps_small_halves = v12.shaderDenormPreserveFloat16;
    adapter.sets_lanes = v13.minSubgroupSize < v13.maxSubgroupSize;
    adapter.info.lanes = static_cast<int>(
        adapter.sets_lanes ? std::clamp(kPreferredLanes, v13.minSubgroupSize, v13.maxSubgroupSize) : v11.subgroupSize);
    if (features.matrices.cooperativeMatrix && features.v12.shaderFloat16 && features.v12.vulkanMemoryModel) {
        find_matrix_shape(vk, adapter);
    }

    const VkPhysicalDeviceLimits& limits = core.properties.limits;
    if (!find_queues(vk, adapter)) return "a compute queue";
    if (!features.core.features.shaderInt64) return "64-bit integers";
    if (!v12.shaderSignedZeroInfNanPreserveFloat32) return "IEEE infinities";
    if ((v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) == 0) return "subgroup shuffles";
    if (adapter.sets_lanes && (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0) {
        return "subgroups of a fixed size";
    }
    if (adapter.info.lanes < 4 || adapter.info.lanes > 64) return "subgroups of 4 to 64 threads";
    if (limits.maxComputeWorkGroupInvocations < 1024) return "workgroups of 1,024 threads";
    if (limits.maxComputeSharedMemorySize < 32768) return "32 KiB of shared memory";
    return "";
}
// NOLINTEND(bugprone-invalid-enum-default-initialization)

}  // namespace

uint32_t Adapter::memory_type(gpu::Place place, uint32_t allowed) const {
    constexpr VkMemoryPropertyFlags kMapped =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    using Choices = std::array<VkMemoryPropertyFlags, 2>;
    for (const VkMemoryPropertyFlags wanted : place == gpu::Place::kHost
                                                  ? Choices{kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kMapped}
                                                  : Choices{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}) {
        for (uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
            if ((allowed >> i & 1) != 0 && (memory.memoryTypes[i].propertyFlags & wanted) == wanted) return i;
        }
    }
    throw std::runtime_error("the Vulkan device has no suitable type of memory");
}

std::vector<Adapter> find_adapters(const Api& vk) {
    std::vector<Adapter> adapters;
    for (VkPhysicalDevice handle : enumerate(VkPhysicalDevice{}, vk.EnumeratePhysicalDevices, vk.instance)) {
        VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
        vk.GetPhysicalDeviceProperties2(handle, &core);
        Adapter adapter{handle,
                        {.api = "vulkan",
                         .index = static_cast<int>(adapters.size()),
                         .name = core.properties.deviceName,
                         .type = type_of(core.properties.deviceType)}};
        if (adapter.info.type == gpu::DeviceType::kSoftware) adapter.info.busy_groups = 64;
        adapter.info.unusable = core.properties.apiVersion < VK_API_VERSION_1_3 ? "Vulkan 1.3" : examine(vk, adapter);
        adapters.push_back(std::move(adapter));
    }
    if (adapters.empty()) throw std::runtime_error("Vulkan found no device");
    return adapters;
}

VkDevice create_device(const Api& vk, const Adapter& adapter) {
    const bool matrices = adapter.info.has_matrix_units;
    Features features(matrices);
    features.core.features.shaderInt64 = VK_TRUE;
    // Vulkan 1.3 guarantees these five.
    features.v12.bufferDeviceAddress = VK_TRUE;
    features.v13.shaderIntegerDotProduct = VK_TRUE;
    features.v13.subgroupSizeControl = VK_TRUE;
    features.v13.computeFullSubgroups = VK_TRUE;
    features.v13.maintenance4 = VK_TRUE;
    features.matrices.cooperativeMatrix = features.v12.shaderFloat16 = matrices;
    features.v12.vulkanMemoryModel = features.v12.vulkanMemoryModelDeviceScope = matrices;

    const float priority = 1;
    std::array<VkDeviceQueueCreateInfo, 2> queues{};
    queues.fill({.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                 .queueFamilyIndex = adapter.compute_family,
                 .queueCount = 1,
                 .pQueuePriorities = &priority});
    queues[1].queueFamilyIndex = adapter.transfer_family.value_or(0);
    const char* const extension = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
    const VkDeviceCreateInfo create{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                    .pNext = &features.core,
                                    .queueCreateInfoCount = adapter.transfer_family ? 2U : 1U,
                                    .pQueueCreateInfos = queues.data(),
                                    .enabledExtensionCount = matrices ? 1U : 0U,
                                    .ppEnabledExtensionNames = &extension};
    VkDevice device = VK_NULL_HANDLE;
    check(vk.CreateDevice(adapter.handle, &create, nullptr, &device), "open the device");
    return device;
}

}  // namespace reprise::vulkan
