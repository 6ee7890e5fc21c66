#include "engine/gpu_drivers.h"

#include "backends/cuda/cuda_device.h"
#include "backends/vulkan/vulkan_device.h"

namespace reprise {

std::vector<gpu::DeviceInfo> list_gpus(const std::string& api) {
    return api == "cuda" ? list_cuda_devices() : list_vulkan_devices();
}

std::shared_ptr<gpu::Device> open_gpu(const gpu::DeviceInfo& info) {
    return info.api == "cuda" ? open_cuda_device(info.index, info.free_memory)
                              : open_vulkan_device(info.index, info.free_memory);
}

}  // namespace reprise
