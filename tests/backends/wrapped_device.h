#pragma once

#include "tests/backends/devices.h"

namespace reprise::test {

// Passes everything on to the test device, for tests that watch or change one part of it.
class WrappedDevice : public gpu::Device {
public:
    WrappedDevice() = default;
    explicit WrappedDevice(std::shared_ptr<gpu::Device> inner) : inner_(std::move(inner)) {}

    [[nodiscard]] const gpu::DeviceInfo& info() const override { return inner_->info(); }
    [[nodiscard]] const gpu::MatrixUnits* matrix_units() const override { return inner_->matrix_units(); }

    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
        return inner_->allocate(bytes, place);
    }
    void copy(gpu::Region from, gpu::Region to, size_t bytes) override { inner_->copy(from, to, bytes); }

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        return inner_->record(launches);
    }
    void replay(std::span<const gpu::Recording* const> recordings) override { inner_->replay(recordings); }
    void wait() override { inner_->wait(); }

private:
    std::shared_ptr<gpu::Device> inner_ = gpu_device();
};

}  // namespace reprise::test
