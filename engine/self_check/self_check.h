#pragma once

#include <cstdint>
#include <memory>

#include "backends/gpu/gpu_backend.h"
#include "backends/split/offload.h"
#include "models/families/model_config.h"

namespace reprise {

enum class CheckDepth : uint8_t {
    kBrief,  // every kind of op, in a few small steps: for software devices, which are slow
    kFull,   // also every width of step, a context that attention splits, and products that are summed in segments
};

// Runs miniatures of a model on a GPU. Throws one line that says what is wrong if they are further from the CPU than
// rounding explains, or if a token's bits depend on the rows of its step. If `offload` leaves anything on the host,
// they also run with those kinds of part there. It finds a broken kernel, not a small inaccuracy.
void self_check(const ModelConfig& config, const Program& model, const std::shared_ptr<gpu::Device>& device,
                const GpuOptions& options, const Offload& offload, CheckDepth depth);

}  // namespace reprise
