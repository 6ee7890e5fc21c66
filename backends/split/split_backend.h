#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backends/cpu/weights_on_disk.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/split/offload.h"

namespace reprise {

// The memory that make_split_backend() takes.
struct SplitBytes {
    size_t device = 0;  // before any state or page, as gpu_backend_bytes() counts it
    size_t host = 0;    // likewise; 0 if nothing stays on the host
    // The parts of those that are matrices. Mapped ones do not count.
    size_t device_weights = 0;
    size_t host_weights = 0;
    DiskBytes disk;  // of the CPU's matrices that are mapped
    // Every buffer has a part on each side. Their sum is the size in the backend's traits.
    BufferSizes device_buffers;
    BufferSizes host_buffers;
    int max_rows = 0;      // as in the traits
    int streams_from = 0;  // the rows of the shortest step that streams weights; 0 if none does
};

// Reads no weights.
SplitBytes split_backend_bytes(const Program& program, const Offload& offload, const gpu::DeviceInfo& device,
                               const GpuOptions& options, const WeightsOnDisk& disk = {});

// A GPU and `options.threads` of the CPU together. With nothing on the host, it is make_gpu_backend().
// `report` takes a line for the log when weights are first streamed, and for each type that cannot be.
std::unique_ptr<Backend> make_split_backend(
    Program program, const Offload& offload, const std::shared_ptr<gpu::Device>& device, const GpuOptions& options,
    const WeightsOnDisk& disk = {},
    const std::function<void(const std::string&)>& report = [](const std::string& /*line*/) {});

}  // namespace reprise
