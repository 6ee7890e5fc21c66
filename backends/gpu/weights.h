#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backends/gpu/matmul_job.h"
#include "backends/program.h"

namespace reprise::gpu {

// A program's matrices and vectors, on the device.
class Weights {
public:
    // The `pinned` matrix stays in host memory.
    Weights(const Program& program, Device& device, int threads, std::optional<MatrixId> pinned = {});

    static size_t bytes_for(const Program& program);

    [[nodiscard]] const DeviceMatrix& operator[](MatrixId id) const { return matrices_[id]; }
    // The device's copy of a vector that one of the program's ops describes; 0 for an empty one.
    [[nodiscard]] Address operator[](const std::vector<float>& vector) const {
        return vector.empty() ? 0 : vectors_.at(vector.data());
    }

private:
    std::vector<std::unique_ptr<Memory>> memory_;
    std::vector<DeviceMatrix> matrices_;
    std::map<const float*, Address> vectors_;  // by their place in the program
};

size_t bytes_of(const DeviceMatrix& matrix);

}  // namespace reprise::gpu
