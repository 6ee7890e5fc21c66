#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/gpu/device.h"
#include "backends/program.h"

namespace reprise {

struct GpuOptions {
    bool exact = false;  // leave out the matrix units
    int threads = 1;     // that repack the weights
    bool int8 = false;   // for products of quantised weights, if the matrix units have such kernels
};

// The device memory that make_gpu_backend() takes, before any state or page, with room for the pools' last slabs.
size_t gpu_backend_bytes(const Program& program, const gpu::DeviceInfo& device);

// Repacks and uploads the weights. Throws for shapes that the kernels cannot run.
std::unique_ptr<Backend> make_gpu_backend(Program program, std::shared_ptr<gpu::Device> device,
                                          const GpuOptions& options);

}  // namespace reprise
