#pragma once

#include <memory>
#include <vector>

#include "backends/runner/stage.h"

namespace reprise {

// A program, spread over its devices.
struct Pipeline {
    std::vector<std::unique_ptr<Stage>> trunk;  // in order
    std::unique_ptr<Stage> draft;               // the draft head's ops, if there is one
    // Each buffer is their slices in this order. The last holds the heads. They are destroyed first, so that no device
    // is still at work when the memory of a stage goes.
    std::vector<std::unique_ptr<Partition>> partitions;
};

// The backend that runs steps on a pipeline. It fills in the traits' `sizes` and `has_draft_head`.
std::unique_ptr<Backend> make_runner(Pipeline pipeline, BackendTraits traits);

}  // namespace reprise
