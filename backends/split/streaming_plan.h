#pragma once

#include <optional>
#include <vector>

#include "backends/program.h"
#include "backends/split/streamer.h"

namespace reprise::split {

struct StreamedMatrix {
    MatrixId id = kNoMatrix;
    int least_rows = 0;  // of a step in which streaming it pays
    double seconds = 0;  // that this takes whatever the rows, at a guess
};

// Which of the CPU's matrices long steps stream to the GPU. No answer depends on it.
struct StreamingPlan {
    std::vector<StreamedMatrix> matrices;
    int step_rows = 0;  // that a step must be able to hold
    StreamSizes sizes;

    // None if it would not pay, or if a product is too large.
    static std::optional<StreamingPlan> make(const Program& on_cpu, const gpu::DeviceInfo& device, int threads);
};

}  // namespace reprise::split
