#include "backends/gpu/recurrence_path.h"

#include <algorithm>

#include "backends/gpu/kernels/recurrences.h"

namespace reprise::gpu {
namespace {

// From here on, preparing saves much more than its launch costs. Decoding has fewer, short of the deepest drafts.
constexpr int kLeastPreparedSteps = 36;
// On a device that they do not fill, whole heads take longer for each step. Plain decoding has at most this many.
constexpr int kLoneHeadSteps = 4;

}  // namespace

RecurrenceLoad recurrence_load(const PassPlan& pass) {
    RecurrenceLoad load;
    for (const SequenceStep& sequence : pass.sequences) {
        const int steps = static_cast<int>(sequence.replay.size()) + sequence.rows;
        load = {load.sequences + 1, std::max(load.longest, steps), load.steps + steps};
    }
    return load;
}

RecurrencePath quickest_path(std::span<const Op> ops, RecurrenceLoad load, const DeviceInfo& device,
                             StepLimits limits) {
    const auto scan = std::ranges::find_if(ops, [](const Op& op) {
        return std::holds_alternative<DeltaRuleOp>(op) || std::holds_alternative<Wkv7Op>(op);
    });
    if (scan == ops.end()) return RecurrencePath::kFused;
    if (load.longest >= kLeastPreparedSteps && load.steps <= limits.prepared_steps()) return RecurrencePath::kPrepared;
    const auto* delta = std::get_if<DeltaRuleOp>(&*scan);
    if (delta == nullptr) return RecurrencePath::kFused;
    const bool fills = load.sequences * delta->shape.value_heads >= many_heads(device);
    return load.longest <= (fills ? kWholeHeadSteps : kLoneHeadSteps) ? RecurrencePath::kWholeHeads
                                                                      : RecurrencePath::kFused;
}

}  // namespace reprise::gpu
