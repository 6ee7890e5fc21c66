#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <vector>

// clang-format off
#define REPRISE_VULKAN_FUNCTIONS(X)                                                                                   \
    X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) X(CmdBindPipeline)          \
    X(CmdCopyBuffer) X(CmdDispatch) X(CmdPipelineBarrier) X(CmdPushConstants) X(CmdSetEvent) X(CreateBuffer)          \
    X(CreateCommandPool) X(CreateComputePipelines) X(CreateDevice) X(CreateEvent) X(CreateFence)                      \
    X(CreatePipelineLayout) X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDevice)             \
    X(DestroyEvent) X(DestroyFence) X(DestroyInstance) X(DestroyPipeline) X(DestroyPipelineLayout)                    \
    X(DestroyShaderModule) X(DeviceWaitIdle) X(EndCommandBuffer) X(EnumerateDeviceExtensionProperties)                \
    X(EnumeratePhysicalDevices) X(FreeCommandBuffers) X(FreeMemory) X(GetBufferDeviceAddress)                         \
    X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetEventStatus)                                                \
    X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR) X(GetPhysicalDeviceFeatures2)                                  \
    X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)   \
    X(MapMemory) X(QueueSubmit) X(ResetEvent) X(ResetFences) X(WaitForFences)
// clang-format on

namespace reprise::vulkan {

// A Vulkan instance and its functions. The loader is opened at run time, so the program starts without one.
struct Api {
    Api();
    ~Api();
    Api(const Api&) = delete;
    Api& operator=(const Api&) = delete;

    VkInstance instance = VK_NULL_HANDLE;
#define REPRISE_DECLARE(name) PFN_vk##name name = nullptr;
    REPRISE_VULKAN_FUNCTIONS(REPRISE_DECLARE)
#undef REPRISE_DECLARE
};

// Throws "Vulkan could not <action>: <cause>".
void check(VkResult result, const char* action);

// Calls a function that is asked for a count and then for that many items.
template <class Item, class Function, class... Arguments>
std::vector<Item> enumerate(const Item& blank, Function function, Arguments... arguments) {
    uint32_t count = 0;
    function(arguments..., &count, nullptr);
    std::vector<Item> items(count, blank);
    function(arguments..., &count, items.data());
    items.resize(count);
    return items;
}

}  // namespace reprise::vulkan
