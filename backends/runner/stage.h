#pragma once

#include "backends/program.h"
#include "backends/runner/step_plan.h"

namespace reprise {

// One device's share of a program: its weights, its values, and its slices of every state, record and page.
// Its stages run its ops.
class Partition {
public:
    virtual ~Partition() = default;

    // Its own ops, and the sizes of its own slices. The matrices are gone once they are loaded.
    [[nodiscard]] virtual const Program& program() const = 0;
    [[nodiscard]] virtual BufferStore& buffers() = 0;

    // Before any stage runs. It makes the page copies, and puts tokens and carries in place.
    virtual void begin(const StepPlan& plan) = 0;

    // The rest is asked only of the partition that holds the output head and the draft head.

    // After a pass's last stage. The tokens of a draft pass go to their rows.
    virtual void sample(const PassPlan& pass) = 0;
    // After the trunk's samples. It starts whatever is still queued, and need not wait for it.
    virtual void end() = 0;
    // Waits for the oldest unfinished step. The output is valid until the next call of any of these functions.
    virtual const StepOutput& finish(const StepPlan& plan) = 0;
};

// A range of ops on one device. Values pass from one device to another through host memory that both can reach.
class Stage {
public:
    virtual ~Stage() = default;

    // For a pass of the step that its partition has begun. A GPU only queues the work.
    virtual void run(const PassPlan& pass) = 0;
    // Starts what is queued.
    virtual void submit() {}
    // Returns once what this stage last submitted is done.
    virtual void wait() {}

    Stage* after = nullptr;  // on another device: this one must not start before that one is done
};

}  // namespace reprise
