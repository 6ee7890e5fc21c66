#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/gpu/device.h"
#include "engine/fit/plan.h"

namespace reprise {

// A device that one of the GPU backends offers.
struct DeviceOffer {
    gpu::DeviceInfo info;
    size_t needed = 0;  // by all of the model, on this device

    [[nodiscard]] bool fits() const { return needed <= info.free_memory; }
};

std::string device_label(const gpu::DeviceInfo& device);
// Those that ask for this device.
std::string flags_for(const gpu::DeviceInfo& device);

// Whether `auto` prefers it to the CPU. Nothing is timed: a choice that moved with the machine's load would change
// answers and empty the cache at a restart, and `inspect` could not foretell it.
bool beats_the_cpu(const gpu::DeviceInfo& device);

// Whether `plan` reads experts from disk, or falls short of a useful context, where `other` does better.
bool leaves_less_room(const Plan& plan, const Plan& other);

// Those of one type that beat the CPU, in the order in which `auto` tries them.
std::vector<DeviceOffer> ranked_for_auto(std::span<const DeviceOffer> offers, gpu::DeviceType type);

// The backends that --backend and --device may lead to, in the order in which to try them.
inline std::vector<std::string> backends_to_try(const std::string& backend, std::optional<int> index) {
    if (backend != "auto") return {backend};
    if (index) return {"vulkan"};
    return {"cuda", "vulkan"};
}

// Settles a --backend or --device that was given, among that backend's offers. Throws one line if it is missing.
DeviceOffer choose_as_asked(const std::string& backend, std::optional<int> index, std::span<const DeviceOffer> offers);

}  // namespace reprise
