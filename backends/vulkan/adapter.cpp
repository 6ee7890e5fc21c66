#include "backends/vulkan/adapter.h"

#include <algorithm>
#include <stdexcept>

#include "backends/vulkan/cooperative_matrices.h"
#include "platform/resources.h"

namespace reprise::vulkan {
namespace {

constexpr uint32_t kIntel = 0x8086;
constexpr uint32_t kPreferredLanes = 32;
constexpr uint32_t kMostThreads = 256;  // of any kernel's workgroup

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

// What an extension says of the device, or zeros if the device lacks it.
template <class Properties>
Properties ask_extension(const Api& vk, VkPhysicalDevice handle, std::string_view name, VkStructureType type) {
    Properties properties{type};
    VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &properties};
    if (has_extension(vk, handle, name)) vk.GetPhysicalDeviceProperties2(handle, &core);
    return properties;
}

// Both counts are of the hardware, so they are the same at every start. A device has at most one of them.
int count_multiprocessors(const Api& vk, VkPhysicalDevice handle) {
    const auto nvidia = ask_extension<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
        vk, handle, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME,
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    const auto amd = ask_extension<VkPhysicalDeviceShaderCoreProperties2AMD>(
        vk, handle, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME,
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
    return static_cast<int>(nvidia.shaderSMCount + amd.activeComputeUnitCount);
}

void find_memory(const Api& vk, Adapter& adapter) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    const bool has_budget = has_extension(vk, adapter.handle, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    VkPhysicalDeviceMemoryProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                 has_budget ? &budget : nullptr};
    vk.GetPhysicalDeviceMemoryProperties2(adapter.handle, &properties);
    adapter.memory = properties.memoryProperties;
    adapter.count_memory(has_budget ? &budget : nullptr);
    if (adapter.info.type != gpu::DeviceType::kIntegrated) return;
    // RADV's heaps are fixed shares of the carve-out and GTT together, so only the kernel can tell the two apart.
    const auto drm =
        ask_extension<VkPhysicalDeviceDrmPropertiesEXT>(vk, adapter.handle, VK_EXT_PHYSICAL_DEVICE_DRM_EXTENSION_NAME,
                                                        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRM_PROPERTIES_EXT);
    if (drm.hasRender) adapter.info.carve_out = free_carve_out(drm.renderMajor, drm.renderMinor);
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
    adapter.info.multiprocessors = count_multiprocessors(vk, adapter.handle);
    adapter.choose_lanes(v13.minSubgroupSize, v13.maxSubgroupSize, v11.subgroupSize);
    if (features.matrices.cooperativeMatrix && features.v12.shaderFloat16 && features.v12.vulkanMemoryModel) {
        adapter.choose_matrix_shape(
            enumerate(VkCooperativeMatrixPropertiesKHR{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR},
                      vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR, adapter.handle));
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
    if (std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) < kMostThreads ||
        (adapter.sets_lanes && v13.maxComputeWorkgroupSubgroups < kMostThreads / adapter.info.lanes)) {
        return "workgroups of " + std::to_string(kMostThreads) + " threads";
    }
    if (limits.maxComputeSharedMemorySize < 32768) return "32 KiB of shared memory";
    return "";
}
// NOLINTEND(bugprone-invalid-enum-default-initialization)

}  // namespace

// All heaps of an integrated GPU are the host's memory, so when one refuses, the next is as good. RADV's first never
// refuses, and must not be left early: only it reaches the carve-out.
std::vector<uint32_t> Adapter::memory_types(gpu::Place place, uint32_t allowed, size_t bytes) const {
    constexpr VkMemoryPropertyFlags kMapped =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    constexpr VkMemoryPropertyFlags kUnusable = VK_MEMORY_PROPERTY_LAZILY_ALLOCATED_BIT |
                                                VK_MEMORY_PROPERTY_PROTECTED_BIT |
                                                VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD;
    using Choices = std::array<VkMemoryPropertyFlags, 2>;
    std::vector<uint32_t> types;
    uint32_t heaps = 0;
    for (const VkMemoryPropertyFlags wanted : place == gpu::Place::kHost
                                                  ? Choices{kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kMapped}
                                                  : Choices{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}) {
        for (uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
            const auto [flags, heap] = memory.memoryTypes[i];
            if ((allowed >> i & 1) == 0 || (flags & (wanted | kUnusable)) != wanted || (heaps >> heap & 1) != 0)
                continue;
            heaps |= 1U << heap;
            types.push_back(i);
        }
    }
    if (info.type != gpu::DeviceType::kIntegrated && types.size() > 1) types.resize(1);
    std::erase_if(types,
                  [&](uint32_t type) { return memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size < bytes; });
    return types;
}

void Adapter::count_memory(const VkPhysicalDeviceMemoryBudgetPropertiesEXT* budget) {
    info.total_memory = info.free_memory = 0;
    for (const uint32_t type : memory_types(gpu::Place::kDevice)) {
        const uint32_t heap = memory.memoryTypes[type].heapIndex;
        const size_t size = memory.memoryHeaps[heap].size;
        info.total_memory += size;
        info.free_memory +=
            budget == nullptr ? size
                              : budget->heapBudget[heap] - std::min(budget->heapBudget[heap], budget->heapUsage[heap]);
    }
}

// An Intel thread has the same registers at any width, so each doubling of its lanes halves what a lane gets.
void Adapter::choose_lanes(uint32_t least, uint32_t most, uint32_t usual) {
    sets_lanes = least < most;
    info.lanes = static_cast<int>(!sets_lanes        ? usual
                                  : vendor == kIntel ? least
                                                     : std::clamp(kPreferredLanes, least, most));
}

void Adapter::choose_matrix_shape(std::span<const VkCooperativeMatrixPropertiesKHR> offers) {
    // Xe2 is the first whose narrowest wave has 16 lanes. Before it, matrix units are emulated, or slower than none.
    if (vendor == kIntel && info.lanes < 16) return;
    for (const auto& offer : offers) {
        const MatrixShape shape{static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                                static_cast<int>(offer.KSize)};
        if (offer.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && offer.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
            offer.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && offer.ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
            offer.scope == VK_SCOPE_SUBGROUP_KHR && CooperativeMatrices::suits(shape, info.lanes) &&
            shape.m > matrix_shape.m) {
            matrix_shape = shape;
            info.has_matrix_units = true;
        }
    }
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
                         .type = type_of(core.properties.deviceType)},
                        core.properties.vendorID};
        if (adapter.info.type == gpu::DeviceType::kSoftware) {
            adapter.info.busy_groups = 64;
        } else {
            adapter.info.watchdog_seconds = gpu::kWatchdogSeconds;
        }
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
