// What only a GPU backend has: its device, its pools, and how little it asks of the host.
#include <algorithm>

#include "backends/gpu/kernels/params.h"
#include "tests/backends/devices.h"
#include "tests/backends/support.h"

namespace reprise::test {

TEST_CASE("a recording runs again with new inputs, and reaches host memory", "[.gpu]") {
    using namespace gpu;
    struct Host {
        Pass pass;
        CopyInfo copy;
        alignas(16) std::array<int, 4> in;
        std::array<int, 4> out;
    };
    Device& device = *gpu_device();
    const auto host = device.allocate(sizeof(Host), Place::kHost);
    const auto remote = device.allocate(16, Place::kDevice);
    Host& shared = *reinterpret_cast<Host*>(host->host);
    shared.pass = {.copies = host->address + offsetof(Host, copy), .copy_count = 1};
    shared.copy = {remote->address, host->address + offsetof(Host, out), 1};
    const auto recording = device.record(std::array{Launch("copy", {}, CopyParams{host->address})});
    for (int round = 0; round < 3; ++round) {
        shared.in = {1, 2, 3, round};
        device.copy({host.get(), offsetof(Host, in)}, {remote.get()}, 16);
        device.replay(std::array<const Recording*, 1>{recording.get()});
        device.wait();
        CHECK(shared.out == shared.in);
    }
}

}  // namespace reprise::test
