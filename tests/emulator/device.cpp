#include "tests/emulator/device.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

#include "backends/cuda/tensor_cores.h"
#include "tests/emulator/copies.h"
#include "tests/emulator/guarded_memory.h"
#include "tests/emulator/warp_instructions.h"
#include "tests/emulator/workgroup.h"

namespace reprise::emulator {
namespace {

using namespace gpu;

constexpr size_t kDeviceBytes = size_t{4} << 30;

std::map<std::string_view, Kernel>& kernels() {
    static std::map<std::string_view, Kernel> all;
    return all;
}

struct EmulatedMemory final : Memory {
    GuardedMemory storage;
};

// Launches that may run at once.
using Batch = std::vector<Launch>;

struct Batches final : Recording {
    std::vector<Batch> batches;
};

void check_grid(const Launch& launch) {
    const auto [x, y, z] = launch.groups;
    if (std::min({x, y, z}) < 1 || std::max({x, y, z}) > 65535) {
        throw std::logic_error("a launch of " + std::string(launch.kernel) + " has no workgroups, or too many");
    }
}

void run_batch(const Batch& batch, std::minstd_rand& random) {
    struct Job {
        const Launch* launch;
        const Kernel* kernel;
        Index index;
    };
    std::vector<Job> jobs;
    for (const Launch& launch : batch) {
        const Kernel* const kernel = &kernels().at(launch.kernel);
        const unsigned x = launch.groups.x;
        const unsigned y = launch.groups.y;
        for (unsigned i = 0; i < x * y * launch.groups.z; ++i)
            jobs.push_back({&launch, kernel, {i % x, i / x % y, i / x / y}});
    }
    std::ranges::shuffle(jobs, random);

    // The fibers and the kernels' shared memory belong to the whole process.
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    for (const auto& [launch, kernel, index] : jobs) {
        group_index = index;
        group_count = std::bit_cast<Index>(launch->groups);
        forget_copies();
        forget_products();
        try {
            run_workgroup(*kernel, launch->params.data(), random);
            check_copies_landed();
        } catch (const std::runtime_error& error) {
            throw std::runtime_error(std::string(kernel->name) + " failed in workgroup " + std::to_string(index.x) +
                                     " " + std::to_string(index.y) + " " + std::to_string(index.z) + ": " +
                                     error.what());
        }
    }
}

class EmulatedDevice final : public Device {
public:
    EmulatedDevice(int capability, unsigned seed, size_t memory)
        : info_{.api = "cuda",
                .name = "emulated sm_" + std::to_string(capability),
                .driver = "none",
                .type = DeviceType::kSoftware,
                .free_memory = memory,
                .total_memory = kDeviceBytes,
                .max_allocation = kDeviceBytes,
                .busy_groups = 64,
                .multiprocessors = capability == 90 ? 132 : 108,  // as an H100 or an A100 has
                .has_matrix_units = true},
          tensor_cores_(info_.multiprocessors, capability == 90),
          random_(seed) {}

    [[nodiscard]] const DeviceInfo& info() const override { return info_; }
    [[nodiscard]] const MatrixUnits* matrix_units() const override { return &tensor_cores_; }

    std::unique_ptr<Memory> allocate(size_t bytes, Place place) override {
        auto memory = std::make_unique<EmulatedMemory>();
        memory->storage = GuardedMemory((bytes + 255) / 256 * 256);
        const std::span<std::byte> storage = memory->storage.bytes();
        std::memset(storage.data(), kPoison, storage.size());
        memory->bytes = bytes;
        memory->address = reinterpret_cast<Address>(storage.data());
        if (place == Place::kHost) memory->host = storage.data();
        return memory;
    }

    void copy(Region from, Region to, size_t bytes) override {
        const auto pointer_to = [&](Region region) {
            if (region.offset + bytes > region.memory->bytes) throw std::logic_error("a copy passes its memory's end");
            return static_cast<const EmulatedMemory*>(region.memory)->storage.bytes().data() + region.offset;
        };
        std::memcpy(pointer_to(to), pointer_to(from), bytes);
    }

    std::unique_ptr<Recording> record(std::span<const Launch> launches) override {
        auto recording = std::make_unique<Batches>();
        for (const Launch& launch : launches) {
            if (!kernels().contains(launch.kernel))
                throw std::logic_error("no kernel is named " + std::string(launch.kernel));
            check_grid(launch);
            if (!launch.overlaps || recording->batches.empty()) recording->batches.emplace_back();
            recording->batches.back().push_back(launch);
        }
        return recording;
    }

    // Work is done at once or only when it is waited for, so the host can count on neither.
    void replay(std::span<const Recording* const> recordings) override {
        if (unfinished_.size() == 2) throw std::logic_error("three replays are unfinished");
        unfinished_.emplace_back(recordings.begin(), recordings.end());
        if ((random_() >> 8) % 2 == 0) return;
        for (Replay& replay : unfinished_) run(replay);
    }

    void wait() override {
        if (unfinished_.empty()) throw std::logic_error("there is no replay to wait for");
        run(unfinished_.front());
        unfinished_.pop_front();
        if (fault_) std::rethrow_exception(std::exchange(fault_, nullptr));
    }

private:
    using Replay = std::vector<const Recording*>;

    void run(Replay& replay) {
        try {
            for (const Recording* recording : std::exchange(replay, {})) {
                for (const Batch& batch : static_cast<const Batches*>(recording)->batches) run_batch(batch, random_);
            }
        } catch (const std::runtime_error&) {
            if (!fault_) fault_ = std::current_exception();
        }
    }

    DeviceInfo info_;
    cuda::TensorCores tensor_cores_;
    std::minstd_rand random_;
    std::deque<Replay> unfinished_;
    std::exception_ptr fault_;  // as on a GPU, the next wait() reports it
};

}  // namespace

bool add_kernel(const Kernel& kernel) {
    return kernels().emplace(kernel.name, kernel).second;
}

std::unique_ptr<Device> open_device(int capability, unsigned seed, std::optional<size_t> memory) {
    if (capability != 80 && capability != 90) throw std::runtime_error("only sm_80 and sm_90 are emulated");
    return std::make_unique<EmulatedDevice>(capability, seed, memory.value_or(kDeviceBytes));
}

}  // namespace reprise::emulator
