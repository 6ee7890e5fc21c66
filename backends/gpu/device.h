#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "backends/gpu/kernels/step.h"

namespace reprise::gpu {

class MatrixUnits;

enum class DeviceType : uint8_t { kDiscrete, kIntegrated, kSoftware };

// The shortest of any driver: amdgpu's and Windows'.
inline constexpr double kWatchdogSeconds = 2;

struct DeviceInfo {
    std::string api;  // "cuda" or "vulkan"
    int index = 0;    // among the devices of that API
    std::string name;
    std::string driver;  // its version
    DeviceType type = DeviceType::kDiscrete;
    size_t free_memory = 0;
    size_t total_memory = 0;
    size_t max_allocation = 0;
    size_t carve_out = 0;           // the part of an integrated GPU's free memory that the host cannot use
    int lanes = 32;                 // threads in a wave: a power of two from 4 to 64
    int busy_groups = 2048;         // about how many workgroups keep it busy
    int multiprocessors = 0;        // or 0 if the driver does not say
    bool has_matrix_units = false;  // that the kernels can use
    double watchdog_seconds = 0;    // after which its driver may end a submission; 0 for never
    std::string unusable;           // what the device lacks, if it cannot run the kernels
};

enum class Place : uint8_t {
    kDevice,
    kHost,  // pinned and mapped: kernels reach it too, and what they write shows after wait()
};

// One allocation, aligned to 256 bytes and not cleared. It must not outlive its device.
struct Memory {
    virtual ~Memory() = default;

    size_t bytes = 0;
    Address address = 0;        // as kernels see it
    std::byte* host = nullptr;  // for Place::kHost
};

struct Region {
    const Memory* memory = nullptr;
    size_t offset = 0;

    [[nodiscard]] Address address() const { return memory->address + offset; }
};

struct Grid {
    int x = 1;
    int y = 1;
    int z = 1;  // each at most 65,535
};

struct Launch {
    static constexpr size_t kMaxParamBytes = 128;

    template <class Params>
    Launch(std::string_view kernel, Grid groups, const Params& values) : kernel(kernel), groups(groups) {
        static_assert(sizeof values <= kMaxParamBytes);
        std::memcpy(params.data(), &values, sizeof values);
    }

    std::string_view kernel;  // a name from kernels.cmake, or one of the device's own
    Grid groups;
    alignas(8) std::array<std::byte, kMaxParamBytes> params{};
    // It needs nothing from the launch before it, so the two may run at once. The next without this waits for both.
    bool overlaps = false;
    size_t bytes = 0;  // of the weights that it reads, for reports of bandwidth
};

// Launches in a form that the device can run again and again.
struct Recording {
    virtual ~Recording() = default;
};

// All that differs between GPU APIs. Errors are exceptions that name the cause.
class Device {
public:
    virtual ~Device() = default;

    [[nodiscard]] virtual const DeviceInfo& info() const = 0;
    // Null if there are none.
    [[nodiscard]] virtual const MatrixUnits* matrix_units() const = 0;

    // Any thread may call these two, also while a step runs. A copy is complete on return.
    virtual std::unique_ptr<Memory> allocate(size_t bytes, Place place) = 0;
    virtual void copy(Region from, Region to, size_t bytes) = 0;

    virtual std::unique_ptr<Recording> record(std::span<const Launch> launches) = 0;
    // Queues the recordings, one after another and behind earlier ones. At most two calls are unfinished at a time.
    virtual void replay(std::span<const Recording* const> recordings) = 0;
    // Waits for the oldest unfinished replay(), whose recordings must still exist. It throws unless all of them ran.
    virtual void wait() = 0;
};

constexpr int groups_for(size_t items, size_t per_group) {
    return static_cast<int>((items + per_group - 1) / per_group);
}

}  // namespace reprise::gpu
