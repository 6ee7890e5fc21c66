#pragma once

#include <algorithm>
#include <set>

#include "tests/backends/wrapped_device.h"

namespace reprise::test {

// Notes which kernels are recorded.
class NotingDevice final : public WrappedDevice {
public:
    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        for (const gpu::Launch& launch : launches) kernels_.insert(launch.kernel);
        return WrappedDevice::record(launches);
    }

    [[nodiscard]] bool multiplied_on_matrix_units() const { return has_part("_matmul"); }
    [[nodiscard]] bool attended_on_matrix_units() const { return has_part("_attend"); }
    // For a product or for attention.
    [[nodiscard]] bool used_portable_kernels() const {
        return std::ranges::any_of(kernels_, [](std::string_view name) {
            const bool multiplies =
                name.find("_one") != std::string_view::npos || name.find("_many") != std::string_view::npos;
            return multiplies || name == "attend" || name == "attend_q8";
        });
    }

private:
    [[nodiscard]] bool has_part(std::string_view part) const {
        return std::ranges::any_of(kernels_,
                                   [=](std::string_view name) { return name.find(part) != std::string_view::npos; });
    }

    std::set<std::string_view> kernels_;
};

}  // namespace reprise::test
