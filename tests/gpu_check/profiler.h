#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <vector>

#include "tests/backends/wrapped_device.h"

namespace reprise::test {

double seconds_once(const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The median of three, after one that warms up.
double seconds_of(const auto& work) {
    std::array<double, 4> times{};
    for (double& time : times) time = seconds_once(work);
    std::sort(times.begin() + 1, times.end());
    return times[2];
}

// Short launches are repeated, so that the wait counts for little.
double seconds_alone(gpu::Device& device, const std::vector<gpu::Launch>& launches);

// The test device, which can keep the launches of a step, so that some can be timed apart from the rest.
class Profiler final : public WrappedDevice {
public:
    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override;
    void replay(std::span<const gpu::Recording* const> recordings) override;

    // Keeps the launches that `work` submits, in place of earlier ones.
    void watch(const std::function<void()>& work);
    // Of the kept launches.
    [[nodiscard]] double weight_bytes() const;
    // These two leave nonsense in the sequences' buffers.
    double seconds_where(const std::function<bool(const gpu::Launch&)>& wanted);
    void print_kernels();

private:
    std::map<const gpu::Recording*, std::vector<gpu::Launch>> recorded_;
    std::vector<std::vector<gpu::Launch>> submissions_;
    bool watching_ = false;
};

}  // namespace reprise::test
