#pragma once

#include <memory>
#include <optional>

#include "backends/cpu/interpreter.h"
#include "backends/cpu/multiplier.h"
#include "backends/cpu/output_head.h"
#include "backends/cpu/tail.h"
#include "backends/runner/stage.h"

namespace reprise::cpu {

// A program, or a part of one, on the CPU. All its work is done by the time that a call returns.
class CpuPartition final : public Partition {
public:
    // Its values lie in `values`, of Interpreter::value_bytes() zeros, or else in memory of its own.
    CpuPartition(Program program, int max_rows, int threads, const WeightsOnDisk& disk, std::byte* values = nullptr);

    // The memory that it takes, before any state or page.
    static size_t bytes_for(const Program& program, int max_rows, int threads, const WeightsOnDisk& disk);

    // `ops` are some of program()'s.
    std::unique_ptr<Stage> make_stage(std::span<const Op> ops);
    // The whole trunk, for the partition that has the output head. Rows that yield nothing leave before its tail.
    std::unique_ptr<Stage> make_trunk_stage();

    void set_multiplier(std::unique_ptr<Multiplier> multiplier) {
        multiplier_ = std::move(multiplier);
        workers_.multiplier = multiplier_.get();
    }

    [[nodiscard]] const Weights& weights() const { return weights_; }
    [[nodiscard]] Rows value(ValueId id) const { return interpreter_.value(id); }

    [[nodiscard]] const Program& program() const override { return program_; }
    [[nodiscard]] BufferStore& buffers() override { return buffers_; }
    void begin(const StepPlan& plan) override;
    void sample(const PassPlan& pass) override;
    void end() override {}
    const StepOutput& finish(const StepPlan& plan) override;

private:
    class OpRange;
    class Trunk;

    void run(std::span<const Op> ops, const PassPlan& pass);
    void run_trunk(const PassPlan& trunk);
    [[nodiscard]] std::span<float> row_of(ValueId id, int row) const { return {value(id)[row], program_.width(id)}; }

    Program program_;
    Tail tail_;
    std::unique_ptr<Multiplier> multiplier_;
    Workers workers_;
    Weights weights_;
    Interpreter interpreter_;
    const PassPlan* pass_ = nullptr;    // of this step, that a stage last ran
    std::unique_ptr<OutputHead> head_;  // null if the program has none
    HostBuffers buffers_;
    std::vector<Token> tokens_;  // of the trunk's rows, with the drafts so far
    std::vector<OutputHead::Request> requests_;
    StepOutput output_;
};

}  // namespace reprise::cpu
