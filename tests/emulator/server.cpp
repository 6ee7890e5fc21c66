// Linked with `reprise`'s own main(), this stands in for cuda_device.cpp, so that --backend cuda gets the emulator.
// Device 0 is sm_80, and device 1 is sm_90. At exit it prints how many matrix instructions ran.
// These devices, and Vulkan's, also print the kernels of each recording.
#include <array>
#include <cstdio>
#include <set>
#include <string>

#include "backends/cuda/cuda_device.h"
#include "tests/backends/wrapped_device.h"
#include "tests/emulator/device.h"
#include "tests/emulator/warp_instructions.h"

namespace reprise {
namespace {

constexpr std::array kCapabilities{80, 90};

[[gnu::destructor]] void print_counts() {
    const emulator::MatrixCounts counts = emulator::matrix_counts();
    std::fprintf(stderr, "Emulated %zu mma and %zu wgmma\n", counts.mma, counts.wgmma);
}

class PrintingDevice final : public test::WrappedDevice {
public:
    using WrappedDevice::WrappedDevice;

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        std::set<std::string_view> kernels;
        for (const gpu::Launch& launch : launches) kernels.insert(launch.kernel);
        std::string line = "Recorded";
        for (const std::string_view kernel : kernels) line.append(" ").append(kernel);
        std::fprintf(stderr, "%s\n", line.c_str());
        return WrappedDevice::record(launches);
    }
};

}  // namespace

// The linker's --wrap puts the second in the place of open_vulkan_device(), which becomes the first.
std::unique_ptr<gpu::Device> open_silent_vulkan(int index, std::optional<size_t> memory) asm("__real_" OPEN_VULKAN);
std::unique_ptr<gpu::Device> open_printing_vulkan(int index, std::optional<size_t> memory) asm("__wrap_" OPEN_VULKAN);

std::unique_ptr<gpu::Device> open_printing_vulkan(int index, std::optional<size_t> memory) {
    return std::make_unique<PrintingDevice>(open_silent_vulkan(index, memory));
}

std::vector<gpu::DeviceInfo> list_cuda_devices() {
    std::vector<gpu::DeviceInfo> devices;
    for (int index = 0; index < std::ssize(kCapabilities); ++index) {
        devices.emplace_back(emulator::open_device(kCapabilities[index])->info()).index = index;
    }
    return devices;
}

std::unique_ptr<gpu::Device> open_cuda_device(int index, std::optional<size_t> memory,
                                              std::span<const cuda::Kernel* const> /*more_kernels*/) {
    return std::make_unique<PrintingDevice>(emulator::open_device(kCapabilities.at(index), 1, memory));
}

}  // namespace reprise
