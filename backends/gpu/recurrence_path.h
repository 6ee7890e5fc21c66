#pragma once

#include <span>

#include "backends/gpu/workspace.h"
#include "backends/runner/step_plan.h"

namespace reprise::gpu {

// The launches of a pass's DeltaNet and RWKV-7 layers. All give the same bits.
enum class RecurrencePath : uint8_t {
    kFused,       // takes any pass: the scan prepares its own steps
    kWholeHeads,  // for a few steps: DeltaNet's scan also norms its output, which saves a launch
    kPrepared,    // for many steps: one launch prepares them all, and the scan only scans
};

// What a pass asks of a recurrence. Steps are replayed records and rows.
struct RecurrenceLoad {
    int sequences = 0;
    int longest = 0;  // steps of one sequence
    int steps = 0;    // of all
};

RecurrenceLoad recurrence_load(const PassPlan& pass);

// So many heads, over all sequences, fill the device with a workgroup for each.
inline int many_heads(const DeviceInfo& device) {
    return device.busy_groups / 8;
}

RecurrencePath quickest_path(std::span<const Op> ops, RecurrenceLoad load, const DeviceInfo& device, StepLimits limits);

}  // namespace reprise::gpu
