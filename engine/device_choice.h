#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace reprise {

// A device that one of the GPU backends offers.
struct DeviceOffer {
    std::string backend;  // cuda or vulkan
    int index = 0;        // among that backend's devices
    std::string name;
    bool discrete = false;
    bool software = false;
    size_t free_memory = 0;

    [[nodiscard]] std::string label() const { return backend + " device " + std::to_string(index) + " (" + name + ")"; }
};

struct DeviceChoice {
    std::optional<DeviceOffer> gpu;  // none: the CPU
    std::string reason;
};

// Settles --backend and --device for a model that needs `bytes` on a GPU. Throws one line if what was asked for is
// missing or too small.
DeviceChoice choose_device(const std::string& backend, std::optional<int> index, std::span<const DeviceOffer> offers,
                           size_t bytes);

}  // namespace reprise
