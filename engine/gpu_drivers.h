#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/gpu/device.h"

namespace reprise {

// Throws one line that says why that API has no devices.
std::vector<gpu::DeviceInfo> list_gpus(const std::string& api);
// The device sizes its steps by `info.free_memory`.
std::shared_ptr<gpu::Device> open_gpu(const gpu::DeviceInfo& info);

// How loading reaches GPUs. Tests put others in their place.
struct GpuDrivers {
    std::function<decltype(list_gpus)> list = list_gpus;
    std::function<decltype(open_gpu)> open = open_gpu;
};

}  // namespace reprise
