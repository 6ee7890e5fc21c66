#include "tests/gpu_check/timing.h"

#include <cstdio>
#include <thread>

#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/workspace.h"
#include "tests/gpu_check/profiler.h"

namespace reprise::test {
namespace {

// Whole cycles of state writes and of forced acceptances.
constexpr int kTimedSteps = 20;

void time_workload(Profiler& device, Backend& backend, const Program& program, const Workload& workload,
                   const DeviceRates& rates, int scale) {
    WorkloadSteps steps(backend, workload, program.matrices[program.head].rows);
    const int count = workload.prompt_rows > 0 ? 1 : std::max(kTimedSteps / scale, 2);
    int taken = 0;
    const auto run = [&] {
        steps.run(count);
        taken += count;
    };
    const double seconds = seconds_of(run) / count;
    StepWork work = work_of(program, workload);
    work.bytes += steps.recurrent_bytes() / taken;
    device.watch([&] { steps.run(1); });
    work.bytes += device.weight_bytes();

    const double least = rates.least_seconds(work);
    const double tokens = workload.streams * (workload.drafts > 0 ? kForcedMean : 1) + workload.prompt_rows;
    std::printf("  %s: %.3f ms a step, %.0f tokens/s, %.0f%% of its ceiling of %.0f (%.2f GB, %.1f GFLOP)",
                workload.name.c_str(), 1e3 * seconds, tokens / seconds, 100 * least / seconds, tokens / least,
                1e-9 * work.bytes, 2e-9 * work.multiply_adds);
    if (workload.drafts > 0) std::printf(", at a forced acceptance of %.1f tokens a round", kForcedMean);
    std::puts("");
    device.print_kernels();
    steps.release();
}

void time_standin(const Standin& standin, const std::vector<Workload>& workloads, const DeviceRates& rates, int scale) {
    const bool head = workloads.front().from_head;
    const Program program = make_standin(standin, head);
    const auto device = std::make_shared<Profiler>();
    const size_t fixed = gpu_backend_bytes(program, device->info());
    std::printf("\n%s%s\n", standin.title().c_str(), head ? ", with an MTP head" : "");
    std::unique_ptr<Backend> backend;
    for (const Workload& workload : workloads) {
        if (fixed + WorkloadSteps::bytes_for(workload, program.sizes) > device->info().free_memory) {
            std::printf("  %s: does not fit\n", workload.name.c_str());
            continue;
        }
        if (!backend) {
            const int threads = std::max<int>(1, std::thread::hardware_concurrency());
            backend = make_gpu_backend(program, device, {.threads = threads, .int8 = standin.int8});
            WorkloadSteps::reserve(*backend, workloads);
        }
        time_workload(*device, *backend, program, workload, rates, scale);
    }
}

}  // namespace

// A model with an MTP head does more in every step, so it is loaded apart.
std::vector<Timing> step_timings(const std::vector<Standin>& standins, std::string_view words, int scale) {
    std::vector<Timing> timings;
    for (const Standin& standin : standins) {
        for (const bool head : {false, true}) {
            std::vector workloads = workloads_of(standin, words, gpu::StepLimits(gpu_device()->info()).rows, scale);
            std::erase_if(workloads, [&](const Workload& workload) { return workload.from_head != head; });
            if (workloads.empty()) continue;
            timings.emplace_back([=](const DeviceRates& rates) { time_standin(standin, workloads, rates, scale); });
        }
    }
    return timings;
}

}  // namespace reprise::test
