#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/device.h"

namespace reprise {

// Throws one line that says why there are none: no support in this build, no driver, or no GPU.
// Call it before opening any device.
std::vector<gpu::DeviceInfo> list_cuda_devices();

std::unique_ptr<gpu::Device> open_cuda_device(int index);

}  // namespace reprise
