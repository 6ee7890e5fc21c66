#include "backends/cpu/kernels/rows.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

void normalize_row(const RmsNorm& norm, const float* in, float* out) {
    rms_norm(norm, in, out);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {
namespace {

HWY_EXPORT(normalize_row);

const float* before_step(const Recurrence& recurrence, int step, Rows in) {
    return step == 0 ? recurrence.start() : recurrence.input(step - 1, in);
}

}  // namespace

void embed(const PackedMatrix& table, Rows out, const Batch& batch, Workers& workers) {
    workers.for_each(batch.size(), [&](int row, int /*thread*/) { table.unpack_row(batch.tokens[row], out[row]); });
}

void normalize(const RmsNorm& norm, Rows in, Rows out, int rows, Workers& workers) {
    workers.for_each(rows,
                     [&](int row, int /*thread*/) { HWY_DYNAMIC_DISPATCH(normalize_row)(norm, in[row], out[row]); });
}

void shift(RecurrentSlice slice, int width, Rows in, Rows out, const Batch& batch) {
    const auto copy = [width](const float* from, float* to) { std::memmove(to, from, width * sizeof(float)); };
    for (size_t sequence = 0; sequence < batch.sequences.size(); ++sequence) {
        const Recurrence run(batch, static_cast<int>(sequence), slice);
        for (int step = run.replayed(); step < run.steps(); ++step)
            copy(before_step(run, step, in), out[run.row(step)]);
        for (int step = run.first_logged(); step < run.steps(); ++step) copy(run.input(step, in), run.log(step));
        for (const StateSave& save : run.saves())
            copy(before_step(run, run.steps_before(save), in), run.state(save.state));
    }
}

const float* carried(const Recurrence& recurrence) {
    return before_step(recurrence, recurrence.replayed(), {});
}

}  // namespace reprise::cpu
#endif
