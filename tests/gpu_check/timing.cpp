#include "tests/gpu_check/timing.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <thread>

#include "backends/gpu/gpu_backend.h"
#include "tests/backends/devices.h"
#include "tests/backends/support.h"
#include "tests/backends/wrapped_device.h"
#include "tests/gpu_check/streams.h"

namespace reprise::test {
namespace {

using namespace gpu;

// The median of three, after one that warms up.
double seconds_of(const auto& work) {
    std::array<double, 4> times{};
    for (double& time : times) {
        const auto start = std::chrono::steady_clock::now();
        work();
        time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::sort(times.begin() + 1, times.end());
    return times[2];
}

// Remembers the launches of the last step, so that each kernel's can be timed apart from the rest.
class Profiler final : public WrappedDevice {
public:
    std::unique_ptr<Recording> record(std::span<const Launch> launches) override {
        std::unique_ptr<Recording> recording = WrappedDevice::record(launches);
        launches_[recording.get()].assign(launches.begin(), launches.end());
        return recording;
    }

    void replay(std::span<const Recording* const> recordings) override {
        // A step may come in several pieces. Only the copy that starts it has this grid.
        const Launch& first = launches_.at(recordings.front()).front();
        if (first.kernel == "copy" && first.groups.x == 16 && first.groups.y == 1) last_step_.clear();
        last_step_.insert(last_step_.end(), recordings.begin(), recordings.end());
        WrappedDevice::replay(recordings);
    }

    // Leaves nonsense in the sequences' buffers.
    void print_last_step() {
        std::map<std::string_view, std::vector<Launch>> by_kernel;
        for (const Recording* recording : last_step_) {
            std::string_view previous;
            for (Launch launch : launches_.at(recording)) {
                launch.overlaps &= std::exchange(previous, launch.kernel) == launch.kernel;
                by_kernel[launch.kernel].push_back(launch);
            }
        }
        std::multimap<double, std::string_view, std::greater<>> ranked;
        double total = 0;
        for (const auto& [kernel, launches] : by_kernel)
            total += ranked.emplace(seconds_alone(launches), kernel)->first;
        for (const auto& [seconds, kernel] : ranked) {
            size_t bytes = 0;
            for (const Launch& launch : by_kernel[kernel]) bytes += launch.bytes;
            std::printf("    %-24s%5zu launches%10.1f us%6.1f%%", std::string(kernel).c_str(), by_kernel[kernel].size(),
                        1e6 * seconds, 100 * seconds / total);
            if (bytes > 0) std::printf("%9.1f GB/s of weights", 1e-9 * static_cast<double>(bytes) / seconds);
            std::puts("");
        }
    }

private:
    // A few launches are repeated, so that the wait counts for little.
    double seconds_alone(const std::vector<Launch>& launches) {
        const int repeats = info().type == DeviceType::kSoftware ? 1 : groups_for(64, launches.size());
        std::vector<Launch> repeated;
        for (int i = 0; i < repeats; ++i) repeated.insert(repeated.end(), launches.begin(), launches.end());
        const std::unique_ptr<Recording> recording = WrappedDevice::record(repeated);
        const auto run = [&] {
            WrappedDevice::replay(std::array<const Recording*, 1>{recording.get()});
            wait();
        };
        return seconds_of(run) / repeats;
    }

    std::map<const Recording*, std::vector<Launch>> launches_;
    std::vector<const Recording*> last_step_;
};

}  // namespace

void time_standin(const Standin& standin, int scale) {
    const int prompt = 2048 / scale;
    const int steps = std::max(16 / scale, 2);
    const Program program = make_standin(standin.config, standin.type);
    const auto device = std::make_shared<Profiler>();
    const size_t fixed = gpu_backend_bytes(program, device->info());
    const size_t each =
        program.sizes.state + 3 * program.sizes.record + (prompt / kPageTokens + 1) * program.sizes.page;
    std::printf("\n%s\n", standin.title().c_str());
    if (fixed + each > device->info().free_memory) {
        std::puts("  does not fit");
        return;
    }
    const auto backend =
        make_gpu_backend(program, device, {.threads = std::max<int>(1, std::thread::hardware_concurrency())});
    const int most = static_cast<int>(std::min<size_t>(128 / scale, (device->info().free_memory - fixed) / each));
    Streams streams(*backend, most, prompt);
    Random random;
    for (int i = 0; i < prompt + most; ++i) streams.tokens.push_back(pick(random, 0, standin.config.vocab - 1));
    streams.stagger = 1;  // or all would choose the same experts
    streams.sampling = {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F};

    const int chunk = std::min(prompt, backend->traits().max_rows);
    const double reading = seconds_of([&] {
        streams.restart();
        for (int done = 0; done + chunk <= prompt; done += chunk) streams.step(1, chunk, 1);
    });
    std::printf("  a prompt of %d tokens: %.0f tokens/s\n", prompt, prompt / reading);
    device->print_last_step();

    for (const int count : {1, 8, 64, 128}) {
        if (count > std::min(most, backend->traits().max_rows)) continue;
        streams.restart();
        const double step = seconds_of([&] {
                                for (int i = 0; i < steps; ++i) streams.step(count, 1, 1);
                            }) /
                            steps;
        std::printf("  %d at once: %.3f ms a step, %.0f tokens/s\n", count, 1e3 * step, count / step);
        device->print_last_step();
    }
}

}  // namespace reprise::test
