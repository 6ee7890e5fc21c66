#pragma once

#include <span>
#include <vector>

#include "backends/gpu/attention_plan.h"
#include "backends/gpu/lower_matmul.h"
#include "backends/gpu/recurrence_path.h"
#include "backends/gpu/weights.h"
#include "backends/gpu/workspace.h"

namespace reprise::gpu {

// A program as it stands on a device.
struct LoadedProgram {
    const Program& program;
    const Weights& weights;
    const Workspace& workspace;
    const MatrixUnits* matrix_units;  // null if only the portable kernels are used
    const DeviceInfo& device;
    StepLimits limits;
    AttentionPlanner attention{program, device, matrix_units != nullptr, limits.attention_parts()};
};

// Where the host keeps the rows of a value.
struct HostValue {
    ValueId id;
    Address address;
    int stride;  // in floats
};

// Turns ops into the launches of one pass of at most `bucket` rows.
class Lowering {
public:
    Lowering(const LoadedProgram& model, Address pass, int bucket, std::vector<Launch>& launches,
             RecurrencePath path = RecurrencePath::kFused)
        : model_(model), pass_(pass), bucket_(bucket), path_(path), launches_(launches) {}

    void add(std::span<const Op> ops);
    void add_transfers(std::span<const HostValue> values, Place to);
    void add_finite_check();
    void add_logits(const DeviceMatrix& head, Address logits);

private:
    // Each lowers the first of `ops_`. One that also lowers later ops advances `ops_` to the last of them.
    void add(const EmbedOp& op);
    void add(const NormOp& op);
    void add(const MatmulOp& first);
    void add(const StoreKvOp& op);
    void add(const AttendOp& op);
    void rotate(const AttentionShape& shape, const StoreKvOp* store, const AttendOp* attend);

    // In lower_recurrent.cpp.
    void add(const DeltaRuleOp& op);
    void add(const ShiftOp& op);
    void add(const LayerNormOp& op);
    void add(const MixOp& op);
    void add(const Wkv4Op& op);
    void add(const Wkv7Op& op);
    void mix(const LayerNormOp* norm, const MixOp* mixes);
    void remember(const RecurrentParams& params, std::initializer_list<ValueId> inputs);
    [[nodiscard]] History history(ValueId in, int window, RecurrentSlice slice) const;
    [[nodiscard]] Grid for_each_step(int team, int vectors) const;
    [[nodiscard]] Grid for_each_scan(int groups) const;

    // In lower_experts.cpp.
    void add(const ExpertsOp& op);
    void add(const GatedAddOp& op);

    // The op that follows, if it is of this kind.
    template <class Kind>
    [[nodiscard]] const Kind* peek() const {
        return ops_.size() > 1 ? std::get_if<Kind>(&ops_[1]) : nullptr;
    }

    [[nodiscard]] MatmulJob job_for(Address in, int cols, const RmsNorm* norm) const;
    [[nodiscard]] MatmulLowering matmuls() const { return {model_.matrix_units, model_.device.lanes}; }
    [[nodiscard]] Grid quads_of_rows(ValueId id) const { return {bucket_, groups_for(width(id) / 4, 128)}; }
    [[nodiscard]] Address value(ValueId id) const { return model_.workspace.value(id); }
    [[nodiscard]] int width(ValueId id) const { return model_.workspace.width(id); }

    const LoadedProgram& model_;
    Address pass_;
    int bucket_;
    RecurrencePath path_;
    std::vector<Launch>& launches_;
    std::span<const Op> ops_;                    // that are still to be lowered
    bool overlap_matmuls_ = false;               // the next matmuls or experts need not wait for the last launch
    const StoreKvOp* deferred_store_ = nullptr;  // goes into the first launch of the AttendOp that follows it
};

}  // namespace reprise::gpu
