#include "tests/gpu_check/launch_counts.h"

#include <cstdio>
#include <map>

#include "backends/cuda/tensor_cores.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/workspace.h"
#include "tests/gpu_check/paper_device.h"
#include "tests/gpu_check/workloads.h"
#ifdef REPRISE_VULKAN
#include "backends/vulkan/cooperative_matrices.h"
#endif

namespace reprise::test {
namespace {

std::shared_ptr<PaperDevice> described_device(int index) {
    if (index == 0) {
        static const cuda::TensorCores units(132, true);
        const gpu::DeviceInfo info{.api = "cuda",
                                   .name = "H100 SXM",
                                   .free_memory = size_t{78} << 30,
                                   .multiprocessors = 132,
                                   .has_matrix_units = true};
        return std::make_shared<PaperDevice>(info, &units);
    }
#ifdef REPRISE_VULKAN
    if (index == 1) {
        static const vulkan::CooperativeMatrices units;
        const gpu::DeviceInfo info{.api = "vulkan",
                                   .name = "Radeon RX 7900 XTX",
                                   .free_memory = size_t{23} << 30,
                                   .multiprocessors = 96,
                                   .has_matrix_units = true,
                                   .watchdog_seconds = gpu::kWatchdogSeconds};
        return std::make_shared<PaperDevice>(info, &units);
    }
#endif
    throw std::runtime_error("there is no described device " + std::to_string(index));
}

struct LaunchTally {
    int launches = 0;
    int dependent = 0;  // that wait for the launch before them
    size_t bytes = 0;

    void add(const gpu::Launch& launch) {
        ++launches;
        dependent += launch.overlaps ? 0 : 1;
        bytes += launch.bytes;
    }

    void print(const std::string& label) const {
        std::printf("%-48s%6d launches%6d dependent", label.c_str(), launches, dependent);
        if (bytes > 0) std::printf("%10.1f MB of weights", 1e-6 * static_cast<double>(bytes));
        std::puts("");
    }
};

void count_step(PaperDevice& device, Backend& backend, const Workload& workload, int vocab) {
    WorkloadSteps steps(backend, workload, vocab);
    device.submissions.clear();
    steps.run(1);
    LaunchTally all;
    std::map<std::string_view, LaunchTally> by_kernel;
    for (const std::vector<gpu::Launch>& submission : device.submissions) {
        for (const gpu::Launch& launch : submission) {
            all.add(launch);
            by_kernel[launch.kernel].add(launch);
        }
    }
    all.print("  " + workload.name);
    for (const auto& [kernel, tally] : by_kernel) tally.print("      " + std::string(kernel));
}

}  // namespace

void count_launches(int described, std::string_view words) {
    const std::shared_ptr<PaperDevice> device = described_device(described);
    const gpu::DeviceInfo& info = device->info();
    std::printf("Launches of one step on a described %s, under %s. Nothing runs.\n", info.name.c_str(),
                info.api.c_str());
    bool found = false;
    std::vector<Standin> standins = released_standins();
    for (const Standin& twin : int8_twins(standins, device->matrix_units())) standins.push_back(twin);
    for (const Standin& standin : standins) {
        for (const bool head : {false, true}) {
            std::vector<Workload> workloads = workloads_of(standin, words, gpu::StepLimits(info).rows);
            std::erase_if(workloads, [&](const Workload& workload) { return workload.from_head != head; });
            if (workloads.empty()) continue;
            found = true;
            std::printf("\n%s%s\n", standin.title().c_str(), head ? ", with an MTP head" : "");
            const auto backend =
                make_gpu_backend(without_contents(make_standin(standin, head)), device, {.int8 = standin.int8});
            WorkloadSteps::reserve(*backend, workloads);
            for (const Workload& workload : workloads) count_step(*device, *backend, workload, standin.config.vocab);
        }
    }
    if (!found) throw std::runtime_error("nothing has \"" + std::string(words) + "\" in its name");
}

}  // namespace reprise::test
