// gpu_check [cuda|vulkan] [DEVICE] [WORDS]: runs the backends' suite and whole models on a GPU, and then times the
// sampler and the stand-ins. WORDS are phrases between commas, and keep to the tests and timings that have them all in
// their names. `emulator 80` and `emulator 90` name the emulator.
// `count 0` and `count 1` run nothing, and count the launches on a described GPU.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <iterator>
#include <span>
#include <stdexcept>

#include "backends/cuda/cuda_device.h"
#include "backends/vulkan/vulkan_device.h"
#include "tests/backends/devices.h"
#include "tests/emulator/device.h"
#include "tests/gpu_check/launch_counts.h"
#include "tests/gpu_check/timing.h"

namespace reprise::cuda {

// The kernels of primitives_test.cpp. The build generates this function.
std::span<const Kernel* const> primitive_kernels();

}  // namespace reprise::cuda

namespace reprise::test {
namespace {

const char* const kUsage = "usage: gpu-check [cuda|vulkan|count] [DEVICE] [WORDS]";

std::shared_ptr<gpu::Device> device;

void run_test(const TestCase& test) {
    const int before = failures;
    try {
        test.body();
    } catch (const Skipped&) {
        std::printf("skipped %s\n", test.name.c_str());
        return;
    } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch): it has been reported
    } catch (const std::exception& error) {
        std::printf("  %s\n", error.what());
        ++failures;
    }
    std::printf("%-8s%s\n", failures == before ? "ok" : "FAILED", test.name.c_str());
}

std::unique_ptr<gpu::Device> open(const std::string& api, int index) {
#ifdef REPRISE_EMULATOR
    if (api == "emulator") return emulator::open_device(index);
#endif
    if (api != "cuda" && api != "vulkan") throw std::runtime_error(kUsage);
    if (index >= std::ssize(api == "cuda" ? list_cuda_devices() : list_vulkan_devices())) {
        throw std::runtime_error("there is no " + api + " device " + std::to_string(index));
    }
#ifdef REPRISE_CUDA
    if (api == "cuda") return open_cuda_device(index, {}, cuda::primitive_kernels());
#endif
    return open_vulkan_device(index);
}

void check(std::span<char*> arguments) {
    const std::string api = arguments.empty() ? "cuda" : arguments[0];
    const std::string number = arguments.size() > 1 ? arguments[1] : "0";
    if (arguments.size() > 3 || number.empty() || number.find_first_not_of("0123456789") != std::string::npos) {
        throw std::runtime_error(kUsage);
    }
    const int index = std::stoi(number);
    const std::string words = arguments.size() > 2 ? arguments[2] : "";
    if (api == "count") return count_launches(index, words);
    device = open(api, index);
    const gpu::DeviceInfo& info = device->info();
    std::printf("%s device %d: %s, driver %s\n\n", api.c_str(), index, info.name.c_str(), info.driver.c_str());

    const bool software = info.type == gpu::DeviceType::kSoftware;
    std::vector<Standin> standins = software ? tiny_standins() : released_standins();
    if (!software) std::ranges::copy(lowbit_standins(), std::back_inserter(standins));
    std::ranges::copy(int8_twins(standins, device->matrix_units()), std::back_inserter(standins));

    const int scale = software ? 32 : 1;
    std::vector<Timing> timings = sampling_timings(words, scale);
    std::ranges::copy(step_timings(standins, words, scale), std::back_inserter(timings));
    std::erase_if(test_cases, [&](const TestCase& test) {
        return !has_words(test.name, words) || !(test.tags.ends_with("gpu]") || test.tags == "[device]");
    });
    if (test_cases.empty() && timings.empty()) throw std::runtime_error("nothing has \"" + words + "\" in its name");

    for (const TestCase& test : test_cases) run_test(test);
    if (failures > 0) throw std::runtime_error(std::to_string(failures) + " checks failed");
    if (!timings.empty()) {
        const DeviceRates rates = measure_rates(scale);
        for (const Timing& timing : timings) timing(rates);
    }
    std::puts("\ngpu-check passed");
}

}  // namespace

std::shared_ptr<gpu::Device> gpu_device() {
    return device;
}

}  // namespace reprise::test

int main(int argc, char** argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
    int status = EXIT_SUCCESS;
    try {
        reprise::test::check({argv + 1, argv + argc});
    } catch (const std::exception& error) {
        std::fprintf(stderr, "gpu-check: %s\n", error.what());
        status = EXIT_FAILURE;
    }
    reprise::test::device.reset();  // before the driver's own statics are destroyed
    return status;
}
