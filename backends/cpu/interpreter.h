#pragma once

#include <span>
#include <vector>

#include "backends/cpu/batch.h"
#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/weights.h"

namespace reprise::cpu {

// Holds a program's values, and calls the kernel of each op.
class Interpreter {
public:
    // The values lie in `memory`, of value_bytes() zeros, or else in the interpreter's own.
    Interpreter(const Program& program, const Weights& weights, Workers& workers, int max_rows,
                std::byte* memory = nullptr);

    static ScratchBytes scratch_for(const Program& program, std::span<const Op> ops, int max_rows);
    static size_t value_bytes(const Program& program, int max_rows);

    // Forgets what it worked out for the rows of the last pass.
    void begin_pass();
    void run(std::span<const Op> ops, const Batch& batch);

    [[nodiscard]] Rows value(ValueId id) const { return values_[id]; }

private:
    void multiply(std::span<const Op> matmuls, int rows);
    void run(const EmbedOp& op, const Batch& batch);
    void run(const NormOp& op, const Batch& batch);
    void run(const LayerNormOp& op, const Batch& batch);
    void run(const GatedAddOp& op, const Batch& batch);
    void run(const ExpertsOp& op, const Batch& batch);
    void run(const DeltaRuleOp& op, const Batch& batch);
    void run(const ShiftOp& op, const Batch& batch);
    void run(const MixOp& op, const Batch& batch);
    void run(const Wkv4Op& op, const Batch& batch);
    void run(const Wkv7Op& op, const Batch& batch);
    void run(const StoreKvOp& op, const Batch& batch);
    void run(const AttendOp& op, const Batch& batch);
    AttentionContext context_for(const AttentionShape& shape, const Batch& batch);

    const Program& program_;
    const Weights& weights_;
    Workers& workers_;
    int max_rows_;
    std::vector<RopeTable> ropes_;  // one for each rotation that the program has
    MappedMemory memory_;
    std::vector<Rows> values_;
};

}  // namespace reprise::cpu
