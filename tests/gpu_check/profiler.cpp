#include "tests/gpu_check/profiler.h"

#include <cstdio>
#include <utility>

namespace reprise::test {

double seconds_alone(gpu::Device& device, const std::vector<gpu::Launch>& launches) {
    constexpr double kLongEnough = 3e-3;
    const auto seconds_each = [&](int repeats) {
        std::vector<gpu::Launch> repeated;
        for (int i = 0; i < repeats; ++i) repeated.insert(repeated.end(), launches.begin(), launches.end());
        const std::unique_ptr<gpu::Recording> recording = device.record(repeated);
        const auto run = [&] {
            device.replay(std::array<const gpu::Recording*, 1>{recording.get()});
            device.wait();
        };
        return seconds_of(run) / repeats;
    };
    const double once = seconds_each(1);
    if (2 * once > kLongEnough || device.info().type == gpu::DeviceType::kSoftware) return once;
    return seconds_each(static_cast<int>(std::min(kLongEnough / once, 256.0)));
}

std::unique_ptr<gpu::Recording> Profiler::record(std::span<const gpu::Launch> launches) {
    std::unique_ptr<gpu::Recording> recording = WrappedDevice::record(launches);
    recorded_[recording.get()].assign(launches.begin(), launches.end());
    return recording;
}

void Profiler::replay(std::span<const gpu::Recording* const> recordings) {
    if (watching_) {
        std::vector<gpu::Launch>& all = submissions_.emplace_back();
        for (const gpu::Recording* one : recordings) std::ranges::copy(recorded_.at(one), std::back_inserter(all));
    }
    WrappedDevice::replay(recordings);
}

void Profiler::watch(const std::function<void()>& work) {
    submissions_.clear();
    watching_ = true;
    work();
    watching_ = false;
}

double Profiler::weight_bytes() const {
    size_t bytes = 0;
    for (const std::vector<gpu::Launch>& submission : submissions_) {
        for (const gpu::Launch& launch : submission) bytes += launch.bytes;
    }
    return static_cast<double>(bytes);
}

// Submissions stay apart, since a watchdog may be why there are several.
double Profiler::seconds_where(const std::function<bool(const gpu::Launch&)>& wanted) {
    double seconds = 0;
    for (const std::vector<gpu::Launch>& submission : submissions_) {
        std::vector<gpu::Launch> launches;
        bool follows = false;
        for (const gpu::Launch& launch : submission) {
            if (wanted(launch)) launches.emplace_back(launch).overlaps &= follows;
            follows = wanted(launch);
        }
        if (!launches.empty()) seconds += seconds_alone(*gpu_device(), launches);
    }
    return seconds;
}

void Profiler::print_kernels() {
    struct KernelTime {
        std::string_view name;
        int launches = 0;
        double bytes = 0;
        double seconds = 0;
    };
    // In the step's order, so that each kernel finds what the one before it left.
    std::vector<KernelTime> kernels;
    for (const std::vector<gpu::Launch>& submission : submissions_) {
        for (const gpu::Launch& launch : submission) {
            const auto found = std::ranges::find(kernels, launch.kernel, &KernelTime::name);
            KernelTime& kernel = found != kernels.end() ? *found : kernels.emplace_back(KernelTime{launch.kernel});
            ++kernel.launches;
            kernel.bytes += static_cast<double>(launch.bytes);
        }
    }
    double total = 0;
    for (KernelTime& kernel : kernels) {
        kernel.seconds = seconds_where([&](const gpu::Launch& launch) { return launch.kernel == kernel.name; });
        total += kernel.seconds;
    }
    std::ranges::sort(kernels, std::greater(), &KernelTime::seconds);
    for (const auto& [name, launches, bytes, seconds] : kernels) {
        std::printf("      %-30s%5d launches%10.1f us%6.1f%%", std::string(name).c_str(), launches, 1e6 * seconds,
                    100 * seconds / total);
        if (bytes > 0) std::printf("%9.1f GB/s of weights", 1e-9 * bytes / seconds);
        std::puts("");
    }
}

}  // namespace reprise::test
