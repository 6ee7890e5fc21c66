#include "backends/vulkan/api.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "backends/device_lost.h"

namespace reprise::vulkan {
namespace {

std::string cause_of(VkResult result) {
    switch (result) {
        case VK_ERROR_OUT_OF_HOST_MEMORY: return "out of host memory";
        case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "out of device memory";
        case VK_ERROR_DEVICE_LOST: return "the device was lost";
        case VK_ERROR_INCOMPATIBLE_DRIVER: return "no driver is installed";
        case VK_ERROR_TOO_MANY_OBJECTS: return "too many allocations";
        default: return "error " + std::to_string(result);
    }
}

}  // namespace

void check(VkResult result, const char* action) {
    if (result >= VK_SUCCESS) return;
    const std::string message = std::string("Vulkan could not ") + action + ": " + cause_of(result);
    if (result == VK_ERROR_DEVICE_LOST) throw DeviceLost(message);
    throw std::runtime_error(message);
}

Api::Api() {
    static void* const loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    if (loader == nullptr) throw std::runtime_error("the Vulkan loader, libvulkan.so.1, is not installed");
    const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
    const VkApplicationInfo application{
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "reprise", .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo create{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                      .pApplicationInfo = &application};
    check(reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(&create, nullptr, &instance),
          "start");
#define REPRISE_FIND(name) name = reinterpret_cast<PFN_vk##name>(find(instance, "vk" #name));
    REPRISE_VULKAN_FUNCTIONS(REPRISE_FIND)
#undef REPRISE_FIND
}

Api::~Api() {
    DestroyInstance(instance, nullptr);
}

}  // namespace reprise::vulkan
