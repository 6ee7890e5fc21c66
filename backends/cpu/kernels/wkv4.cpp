#include <algorithm>
#include <array>

#include "backends/cpu/kernels/wkv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/wkv4.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTaskChannels = 128;

// numerator / denominator is an average, and both were divided by e^scale, so that no key is ever raised to a power.
struct Sums {
    Floats numerator;
    Floats denominator;
    Floats scale;

    // The sums times e^decay, plus a value with weight e^key.
    [[nodiscard]] HWY_INLINE Sums plus(Floats decay, Floats key, Floats value) const {
        const Floats past = hn::IfThenElse(hn::Eq(denominator, hn::Zero(df)), key, hn::Add(scale, decay));
        const Floats top = hn::Max(past, key);
        const Floats old = exponential(hn::Sub(past, top));
        const Floats now = exponential(hn::Sub(key, top));
        return {hn::MulAdd(old, numerator, hn::Mul(now, value)), hn::MulAdd(old, denominator, now), top};
    }
};

}  // namespace

void run_wkv4_channels(const Wkv4Op& op, std::span<const Rows> values, const Recurrence& run, int start) {
    const int width = static_cast<int>(op.decay.size());
    const int count = std::min(kTaskChannels, width - start);
    HWY_ALIGN float state[3][kTaskChannels];
    for (int i = 0; i < 3; ++i) copy_floats(run.start() + i * width + start, state[i], count);
    auto save = run.saves().begin();
    for (int step = 0;; ++step) {
        for (; save != run.saves().end() && run.steps_before(*save) == step; ++save) {
            for (int i = 0; i < 3; ++i) copy_floats(state[i], run.state(save->state) + i * width + start, count);
        }
        if (step == run.steps()) return;
        const float* keys = run.input(step, values[op.key]) + start;
        const float* inputs = run.input(step, values[op.value], width) + start;
        for (int i = 0; i < count; i += kLanes) {
            const Floats key = load_floats(keys + i);
            const Floats value = load_floats(inputs + i);
            const Sums sums{hn::Load(df, state[0] + i), hn::Load(df, state[1] + i), hn::Load(df, state[2] + i)};
            if (step >= run.replayed()) {
                const Sums now = sums.plus(hn::Zero(df), hn::Add(key, load_floats(&op.bonus[start + i])), value);
                const Floats receptance = load_floats(values[op.receptance][run.row(step)] + start + i);
                hn::Store(times_sigmoid(hn::Div(now.numerator, now.denominator), receptance), df,
                          values[op.out][run.row(step)] + start + i);
            }
            const Sums next = sums.plus(load_floats(&op.decay[start + i]), key, value);
            hn::Store(next.numerator, df, state[0] + i);
            hn::Store(next.denominator, df, state[1] + i);
            hn::Store(next.scale, df, state[2] + i);
        }
        if (step >= run.first_logged()) {
            copy_floats(keys, run.log(step) + start, count);
            copy_floats(inputs, run.log(step) + width + start, count);
        }
    }
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {

HWY_EXPORT(run_wkv4_channels);

void wkv4(const Wkv4Op& op, std::span<const Rows> values, const Batch& batch, Workers& workers) {
    constexpr int kChannels = HWY_NAMESPACE::kTaskChannels;
    const int parts = (static_cast<int>(op.decay.size()) + kChannels - 1) / kChannels;
    workers.for_each(static_cast<int>(batch.sequences.size()) * parts, [&](int task, int /*thread*/) {
        HWY_DYNAMIC_DISPATCH(run_wkv4_channels)(op, values, {batch, task / parts, op.slice}, task % parts * kChannels);
    });
}

}  // namespace reprise::cpu
#endif
