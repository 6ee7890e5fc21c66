#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/program.h"

namespace reprise::split {

// Where an op runs.
enum class Site : uint8_t { kGpu, kCpu };

// A stage that is still to be made. It runs the ops [first, end).
struct StagePlan {
    Site site = Site::kGpu;
    size_t first = 0;
    size_t end = 0;
    std::optional<size_t> after;  // the earlier stage that it waits for
    // What a stage on the GPU first copies from the CPU's values, and last copies to them.
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;
};

// Cuts the trunk into stages, of which the first and the last are on the GPU. A value crosses only if the other side
// reads it. The GPU's ops that the CPU need not wait for get a stage of their own, which runs while the CPU works.
std::vector<StagePlan> schedule(const Program& program, std::span<const Site> sites);

}  // namespace reprise::split
