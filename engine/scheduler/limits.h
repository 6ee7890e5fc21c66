#pragma once

#include <cstddef>

#include "engine/engine.h"

namespace reprise {

// The options' sizes, settled against the model and the memory.
struct Limits {
    int slots = 0;
    int context = 0;  // a sequence this long always fits in memory alone
    size_t memory = 0;
    size_t cache_budget = 0;
};

// Throws one line that names the cause if the options cannot be met.
Limits resolve_limits(const BackendTraits& traits, const EngineOptions& options);

}  // namespace reprise
