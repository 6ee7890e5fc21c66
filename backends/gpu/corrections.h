#pragma once

#include <cstdint>
#include <vector>

#include "backends/gpu/attention_plan.h"
#include "backends/gpu/kernels/feed.h"
#include "backends/gpu/step_inputs.h"
#include "backends/runner/step_plan.h"

namespace reprise::gpu {

// What the device must change in a step's tables when the step before turns out to have rejected drafts. Whatever
// depends on a sequence's position or replay is listed here. Sequences are numbered as in the trunk.
class Corrections {
public:
    // `plan` must outlive the other calls.
    void begin(const StepPlan& plan);

    // Corrects the tables that `tables` names, which were made for `pass`.
    void add_pass(const PassPlan& pass, const Pass& tables, const AttentionPlan& attention,
                  const AttentionPlanner& planner);

    // `option(rejected)` gives the eight bytes that belong at `target`.
    void select(int sequence, Address target, StepInputs& inputs, const auto& option) {
        const int drafts = plan_->fed_drafts[sequence];
        if (drafts == 0) return;
        std::vector<uint64_t> options(drafts + 1);
        for (int rejected = 0; rejected <= drafts; ++rejected) options[rejected] = option(rejected);
        selections_[sequence].push_back({target, inputs.put(options)});
    }

    // Fills in the sequence's lists.
    void describe(int sequence, FeedInfo& feed, StepInputs& inputs) const;

private:
    void deduct(int sequence, Address target, int spared = 0, int most = kMaxDrafts);

    const StepPlan* plan_ = nullptr;
    std::vector<std::vector<Deduction>> deductions_;
    std::vector<std::vector<Selection>> selections_;
};

}  // namespace reprise::gpu
