#include "backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

struct Task {
    Operand weights;
    Operand gate;
    const Product* product = nullptr;
    bool accumulate = false;
    int panels = 0;
};

HWY_INLINE Floats activate(Floats x, Activation activation) {
    if (activation == Activation::kNone) return x;
    if (activation == Activation::kSigmoid) return sigmoid(x);
    if (activation == Activation::kTanh)
        return hn::Sub(times_sigmoid(hn::Set(df, 2.0F), hn::Add(x, x)), hn::Set(df, 1.0F));
    return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(df)), hn::Mul(x, x));
}

void run_panel(const Task& task, int panel, int rows, Scratch scratch) {
    const Rows out{task.product->out.data + panel * kPanelRows, task.product->out.stride};
    multiply_panel(
        task.weights, task.gate, {panel, 0, rows}, scratch, [out](int row) { return out[row]; },
        [accumulate = task.accumulate, activation = task.product->activation](int /*row*/, Floats value, float* to)
            HWY_ATTR {
                value = activate(value, activation);
                hn::Store(accumulate ? hn::Add(value, hn::Load(df, to)) : value, df, to);
            });
}

}  // namespace

int64_t own_target() {
    return HWY_TARGET;
}

int target_panel_rows() {
    return kPanelRows;
}

TileTraits target_tile_traits(WeightType type) {
    return {tile_kernels(type).format, sums_integers(layout_of(type))};
}

void target_matmul(std::span<const Matmul> jobs, Workers& workers) {
    const int rows = jobs[0].rows;
    Scratch shared = workers.shared_scratch();
    auto* inputs = shared.take<ConvertedInput>(jobs.size());
    auto* tasks = shared.take<Task>(jobs.size() * kMaxProducts);
    Task* next = tasks;
    int panels = 0;
    for (size_t i = 0; i < jobs.size(); ++i) {
        ConvertedInput& input = *std::construct_at(inputs + i);
        for (const Product& product : jobs[i].products) {
            const int count =
                product.panels.empty() ? product.weights->panels() : static_cast<int>(product.panels.size());
            *next++ = {input.operand(product.weights, rows, shared), input.operand(product.gate, rows, shared),
                       &product, jobs[i].accumulate, count};
            panels += count;
        }
    }
    workers.for_each_row(rows, [&](int row, int thread) HWY_ATTR {
        for (size_t i = 0; i < jobs.size(); ++i)
            inputs[i].store_row(row, jobs[i].in[row], jobs[i].norm, workers.scratch(thread));
    });
    const RowGroup all{.rows = rows};
    for (Task& task : std::span(tasks, next)) {
        if (!offer({&task.weights, &task.gate}, {{&all, 1}, 1, rows}, rows, workers)) continue;
        workers.for_each(task.panels, [&](int panel, int thread)
                                          HWY_ATTR { run_panel(task, panel, rows, workers.scratch(thread)); });
        panels -= std::exchange(task.panels, 0);
    }
    workers.for_each(panels, [&](int index, int thread) HWY_ATTR {
        const Task* task = tasks;
        for (; index >= task->panels; ++task) index -= task->panels;
        const std::span<const int> chosen = task->product->panels;
        run_panel(*task, chosen.empty() ? index : chosen[index], rows, workers.scratch(thread));
    });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {

HWY_EXPORT(own_target);
HWY_EXPORT(target_panel_rows);
HWY_EXPORT(target_tile_traits);
HWY_EXPORT(target_matmul);

int64_t running_target() {
    return HWY_DYNAMIC_DISPATCH(own_target)();
}

int panel_rows() {
    return HWY_DYNAMIC_DISPATCH(target_panel_rows)();
}

TileTraits tile_traits(WeightType type) {
    return HWY_DYNAMIC_DISPATCH(target_tile_traits)(type);
}

ScratchBytes matmul_scratch(int max_rows, int cols) {
    constexpr size_t kTaskBytes = 4096;
    const size_t rows = max_rows + HWY_NAMESPACE::kMostTileRows;
    const size_t panel_bytes =
        HWY_NAMESPACE::kMostPieceCols * HWY_NAMESPACE::kMostStagedBytes + 2 * rows * sizeof(float);
    // One input as floats, one as bf16, and the others as codes.
    const size_t record_bytes = 6 * kRecordCols + 2 * kMaxProducts * kMostCodeRecordBytes;
    return {std::max(panel_bytes * 2 * kVectorFloats, cols * sizeof(float)),
            kTaskBytes + rows * (round_up(cols, kRecordCols) / kRecordCols) * record_bytes};
}

void matmul(std::span<const Matmul> jobs, Workers& workers) {
    HWY_DYNAMIC_DISPATCH(target_matmul)(jobs, workers);
}

}  // namespace reprise::cpu
#endif
