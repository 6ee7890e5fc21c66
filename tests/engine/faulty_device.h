#pragma once

#include <functional>
#include <stdexcept>
#include <vector>

#include "backends/gpu/kernels/params.h"
#include "tests/backends/wrapped_device.h"

namespace reprise::test {

// Changes the launches of one recording.
using LaunchFault = std::function<void(std::vector<gpu::Launch>&)>;

class FaultyDevice : public WrappedDevice {
public:
    explicit FaultyDevice(LaunchFault fault) : fault_(std::move(fault)) {}

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> all) override {
        std::vector<gpu::Launch> launches(all.begin(), all.end());
        if (fault_) fault_(launches);
        return WrappedDevice::record(launches);
    }

private:
    LaunchFault fault_;
};

// Kernels whose names hold `part` do nothing.
inline LaunchFault skipping(std::string_view part) {
    return [part](std::vector<gpu::Launch>& launches) {
        std::erase_if(launches, [&](const gpu::Launch& one) { return one.kernel.find(part) != std::string::npos; });
        for (gpu::Launch& launch : launches) launch.overlaps = false;
    };
}

// Changes the parameters of kernels that have a workgroup for each row, in steps of `bucket` rows, or in all for 0.
template <class Params>
LaunchFault editing(std::string_view prefix, int bucket, const std::function<void(Params&)>& edit) {
    return [=](std::vector<gpu::Launch>& launches) {
        for (gpu::Launch& launch : launches) {
            if (!launch.kernel.starts_with(prefix) || (bucket != 0 && launch.groups.x * launch.groups.y != bucket))
                continue;
            Params params;
            std::memcpy(&params, launch.params.data(), sizeof params);
            edit(params);
            std::memcpy(launch.params.data(), &params, sizeof params);
        }
    };
}

inline LaunchFault wrong_numbers() {
    return editing<gpu::NormParams>("norm", 0, [](auto& params) { params.epsilon = 100; });
}

// Moves results by a few parts in a million.
inline LaunchFault other_bits_at(int bucket) {
    return editing<gpu::NormParams>("norm", bucket, [](auto& params) { params.epsilon += 1e-5F; });
}

inline LaunchFault refusing_to_compile() {
    return [](std::vector<gpu::Launch>& launches) {
        if (launches.size() > 1) throw std::runtime_error("the driver failed to compile a kernel");
    };
}

}  // namespace reprise::test
