#pragma once

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <utility>
#include <vector>

#include "backends/gpu/device.h"
#include "backends/program.h"

namespace reprise::test {

// It runs nothing, and keeps the launches of each submission.
class PaperDevice final : public gpu::Device {
public:
    explicit PaperDevice(gpu::DeviceInfo info, const gpu::MatrixUnits* units = nullptr)
        : info_(std::move(info)), units_(units) {
        if (info_.free_memory == 0) info_.free_memory = size_t{8} << 30;
        info_.max_allocation = info_.free_memory;
    }

    [[nodiscard]] const gpu::DeviceInfo& info() const override { return info_; }
    [[nodiscard]] const gpu::MatrixUnits* matrix_units() const override { return units_; }

    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
        auto memory = std::make_unique<Block>();
        if (place == gpu::Place::kHost) memory->storage.resize(bytes);
        memory->bytes = bytes;
        memory->address = std::exchange(next_, next_ + (bytes / 256 + 1) * 256);
        memory->host = memory->storage.data();
        return memory;
    }
    void copy(gpu::Region /*from*/, gpu::Region /*to*/, size_t /*bytes*/) override {}

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        auto list = std::make_unique<LaunchList>();
        list->launches.assign(launches.begin(), launches.end());
        return list;
    }
    void replay(std::span<const gpu::Recording* const> recordings) override {
        if (++unfinished_ > 2) throw std::logic_error("more than two submissions are unfinished");
        std::vector<gpu::Launch>& all = submissions.emplace_back();
        for (const gpu::Recording* recording : recordings) {
            std::ranges::copy(static_cast<const LaunchList*>(recording)->launches, std::back_inserter(all));
        }
    }
    void wait() override { --unfinished_; }

    std::vector<std::vector<gpu::Launch>> submissions;

private:
    struct Block : gpu::Memory {
        std::vector<std::byte> storage;
    };
    struct LaunchList : gpu::Recording {
        std::vector<gpu::Launch> launches;
    };

    gpu::DeviceInfo info_;
    const gpu::MatrixUnits* units_;
    gpu::Address next_ = 256;
    int unfinished_ = 0;
};

// Its matrices have only their shapes, so it loads at once.
inline Program without_contents(Program program) {
    for (Matrix& matrix : program.matrices) matrix.read_rows = nullptr;
    return program;
}

}  // namespace reprise::test
