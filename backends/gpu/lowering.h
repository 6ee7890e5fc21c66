#pragma once

#include <span>
#include <vector>

#include "backends/gpu/kernels/params.h"
#include "backends/gpu/weights.h"
#include "backends/gpu/workspace.h"

namespace reprise::gpu {

// A program as it stands on a device.
struct Resident {
    const Program& program;
    const Weights& weights;
    const Workspace& workspace;
    const MatrixUnits* units;  // null for the shared kernels alone
    const DeviceInfo& device;
};

// Throws, naming the size, if the kernels cannot run a program.
void check_limits(const Program& program);

// Turns ops into the launches of one pass of at most `bucket` rows.
class Lowering {
public:
    Lowering(const Resident& model, Address pass, int bucket, std::vector<Launch>& launches)
        : model_(model), pass_(pass), bucket_(bucket), launches_(launches) {}

    void add(std::span<const Op> ops);
    void add_finite_check();
    void add_logits();

private:
    // Each is told the op that follows, if any.
    void add(const auto& /*op*/, const Op* /*next*/) { throw std::runtime_error("this model does not run on a GPU"); }
    void add(const EmbedOp& op, const Op* next);
    void add(const NormOp& op, const Op* next);
    void add(const MatmulOp& op, const Op* next);
    void add(const DeltaRuleOp& op, const Op* next);
    void add(const ShiftOp& op, const Op* next);
    void add(const StoreKvOp& op, const Op* next);
    void add(const AttendOp& op, const Op* next);

    void multiply(MatmulJob job);
    void rotate(const StoreKvOp* store, const AttendOp* attend);
    void remember(const RecurrentParams& params);

    [[nodiscard]] Address value(ValueId id) const { return model_.workspace.value(id); }
    [[nodiscard]] int width(ValueId id) const { return model_.workspace.width(id); }
    [[nodiscard]] History history(ValueId in, int window, RecurrentSlice slice) const;

    const Resident& model_;
    Address pass_;
    int bucket_;
    std::vector<Launch>& launches_;
    bool overlap_matmul_ = false;          // the next matmul need not wait for the last launch
    const StoreKvOp* unstored_ = nullptr;  // shares a launch with the queries that come next
};

}  // namespace reprise::gpu
