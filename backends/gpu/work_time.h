#pragma once

#include <span>

#include "backends/gpu/lowering.h"
#include "backends/runner/step_plan.h"

namespace reprise::gpu {

// How long work would take on the slowest GPU of this one's size. Nothing is measured, so it holds from the first step.
// It is 0 on a device with no watchdog.
double slowest_seconds(const LoadedProgram& model, std::span<const Op> ops, const PassPlan& pass, int bucket);
double slowest_logits_seconds(const LoadedProgram& model, int bucket);

}  // namespace reprise::gpu
