#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "backends/gpu/device.h"

namespace reprise::gpu {

// Gathers a step's tables in host memory, from where its first launch copies them to `device`.
// What does not fit is only counted: the backend then makes room and describes the step again.
class StepInputs {
public:
    StepInputs(std::span<std::byte> host, Address device, size_t used = 0)
        : host_(host), device_(device), used_(used) {}

    // Returns where kernels find the items, aligned to 16 bytes. They may also write there.
    template <class Range>
    Address put(const Range& items) {
        const auto bytes = std::as_bytes(std::span(items));
        const size_t start = used_;
        used_ += (bytes.size() + 15) / 16 * 16;
        if (fits() && !bytes.empty()) std::memcpy(&host_[start], bytes.data(), bytes.size());
        return device_ + start;
    }

    [[nodiscard]] size_t used() const { return used_; }
    [[nodiscard]] bool fits() const { return used_ <= host_.size(); }

private:
    std::span<std::byte> host_;
    Address device_;
    size_t used_;
};

}  // namespace reprise::gpu
