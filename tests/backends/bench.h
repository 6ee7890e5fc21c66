#pragma once

#include <algorithm>
#include <vector>

#include "tests/backends/devices.h"

namespace reprise::test {

// Host memory that kernels read and write in place.
class Bench {
public:
    template <class T>
    gpu::Address put(const std::vector<T>& items) {
        const auto& memory =
            memories_.emplace_back(gpu_device()->allocate(sizeof(T) * items.size(), gpu::Place::kHost));
        std::memcpy(memory->host, items.data(), memory->bytes);
        return memory->address;
    }

    // Runs the launches, and returns what then lies at `out`.
    std::vector<float> run(const std::vector<gpu::Launch>& launches, gpu::Address out) const {
        const auto recording = gpu_device()->record(launches);
        gpu_device()->replay(std::array<const gpu::Recording*, 1>{recording.get()});
        gpu_device()->wait();
        const gpu::Memory& memory = **std::ranges::find(memories_, out, &gpu::Memory::address);
        std::vector<float> values(memory.bytes / sizeof(float));
        std::memcpy(values.data(), memory.host, memory.bytes);
        return values;
    }

private:
    std::vector<std::unique_ptr<gpu::Memory>> memories_;
};

}  // namespace reprise::test
