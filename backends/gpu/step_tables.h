#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/corrections.h"
#include "backends/gpu/device_buffers.h"
#include "backends/gpu/lowering.h"
#include "backends/gpu/sampler.h"
#include "backends/gpu/trimmed_head.h"

namespace reprise::gpu {

// A step's inputs begin with an array of Pass. Recordings find theirs by its index in that.
inline constexpr int kFeedsPass = 0;
inline constexpr int kFirstCopiesPass = 1;  // pages and carries
inline constexpr int kLastCopiesPass = 2;   // hidden rows, to the host
inline constexpr int kTrunkPass = 3;        // followed by one for each depth of drafts, and then the tiles of logits

// One step in the form that kernels read, and the host memory that they answer in.
class StepTables {
public:
    // A pass that makes logits for some rows and samples from them.
    struct LogitsTile {
        int pass;
        int rows;
        bool trimmed;  // it takes the trimmed head
    };

    // Even and odd steps have one each, with `half` 0 and 1. Each uses that half of the sampler's results.
    StepTables(const LoadedProgram& model, Device& device, DeviceBuffers& buffers, Sampler& sampler,
               TrimmedHead* trimmed_head, int half);

    // What the array of Pass may take.
    static size_t pass_bytes(StepLimits limits);

    void describe(const StepPlan& plan, StepInputs& inputs);

    [[nodiscard]] std::span<const Pass> passes() const { return passes_; }
    [[nodiscard]] std::span<const LogitsTile> tiles_of(const PassPlan& pass) const { return tiles_[pass.depth]; }

    // Once the device has finished the step.
    void read(const StepPlan& plan, StepOutput& output) const;

private:
    void put_tokens(const StepPlan& plan, StepInputs& inputs);
    Pass feeds(const StepPlan& plan, StepInputs& inputs);
    Pass first_copies(const StepPlan& plan, StepInputs& inputs);
    Pass last_copies(const StepPlan& plan, StepInputs& inputs);
    void list_extra_tokens(const StepPlan& plan, StepInputs& inputs);
    void add_pass(const StepPlan& plan, const PassPlan& pass, StepInputs& inputs);
    std::vector<SequenceInfo> describe_sequences(const PassPlan& pass, StepInputs& inputs);
    void add_logits(const StepPlan& plan, const PassPlan& pass, StepInputs& inputs);
    void correct_noise(int sequence, const SampleJob& job, Address info, StepInputs& inputs);

    [[nodiscard]] int result_of(int half, int sample) const { return half * model_.limits.samples() + sample; }
    [[nodiscard]] Address token_of(int row) const { return tokens_ + sizeof(Token) * token_places_[row]; }
    [[nodiscard]] size_t row_bytes(ValueId id) const { return sizeof(float) * model_.program.width(id); }

    const LoadedProgram& model_;
    Device& device_;
    DeviceBuffers& buffers_;
    Sampler& sampler_;
    TrimmedHead* trimmed_head_;  // or null
    int half_;
    std::unique_ptr<Memory> not_finite_;  // an int for each row
    std::unique_ptr<Memory> hidden_;      // grows as steps ask for hidden rows
    size_t hidden_bytes_ = 0;             // that this step asks for
    Address tokens_ = 0;
    std::vector<int> token_places_;  // of each row of the trunk, in `tokens_`
    Corrections corrections_;
    std::vector<RowInfo> trunk_rows_;
    std::vector<ExtraTokens> extra_tokens_;  // for each row of the drafts; none if they take the whole head
    std::vector<Pass> passes_;
    std::vector<std::vector<LogitsTile>> tiles_;  // by the depth of their pass
};

}  // namespace reprise::gpu
