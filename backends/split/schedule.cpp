#include "backends/split/schedule.h"

#include <algorithm>

namespace reprise::split {
namespace {

// Follows the ops, and knows which side lacks the latest contents of each value.
class StageCutter {
public:
    explicit StageCutter(const Program& program) : values_(program.value_widths.size()) {}

    void add(size_t op, Site site, const OpInfo& info) {
        const bool on_cpu = site == Site::kCpu;
        if (on_cpu) {
            if (!was_on_cpu_) hand_over(op);
            receiver_ = stages_.size() - 1;
            stages_[receiver_ - 1].end = stages_[receiver_].first = op + 1;
        }
        stages_.back().end = op + 1;
        for (const ValueId id : info.reads) on_cpu ? send(id) : receive(id);
        for (const ValueId id : info.writes) values_[id] = {site, op};
        was_on_cpu_ = on_cpu;
    }

    void receive(ValueId id) {
        if (values_[id].only_on != Site::kCpu) return;
        values_[id].only_on.reset();
        stages_[receiver_].inputs.push_back(id);
    }

    std::vector<StagePlan> finish() { return std::move(stages_); }

private:
    struct Value {
        std::optional<Site> only_on;
        size_t writer = 0;
    };

    // Ends the GPU's stage and adds three, so that the order is: GPU ops whose results the CPU needs, GPU ops that
    // overlap the CPU, the CPU's stage, and the GPU's next. The first starts empty, and send() moves ops into it.
    void hand_over(size_t op) {
        sender_ = stages_.size() - 1;
        const size_t first = stages_[sender_].end = stages_[sender_].first;
        stages_.push_back({Site::kGpu, first, op});
        stages_.push_back({Site::kCpu, op, op, sender_});
        stages_.push_back({Site::kGpu, op, op});
    }

    // The sender takes the ops up to the one that wrote the value.
    void send(ValueId id) {
        if (values_[id].only_on != Site::kGpu) return;
        values_[id].only_on.reset();
        StagePlan& sender = stages_[sender_];
        sender.outputs.push_back(id);
        sender.end = stages_[sender_ + 1].first = std::max(sender.end, values_[id].writer + 1);
    }

    std::vector<Value> values_;
    std::vector<StagePlan> stages_ = std::vector<StagePlan>(1);
    size_t sender_ = 0;
    size_t receiver_ = 0;  // the stage that follows the last in which the CPU ran ops
    bool was_on_cpu_ = false;
};

}  // namespace

std::vector<StagePlan> schedule(const Program& program, std::span<const Site> sites) {
    StageCutter cutter(program);
    for (size_t i = 0; i < sites.size(); ++i) cutter.add(i, sites[i], describe(program.ops[i], program));
    cutter.receive(program.hidden);
    return cutter.finish();
}

}  // namespace reprise::split
