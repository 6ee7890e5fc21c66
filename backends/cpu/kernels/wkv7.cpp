#include <algorithm>

#include "backends/cpu/kernels/wkv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/wkv7.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/matrix_scan-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

// With at most so many steps, a head is done before the lines that it asks for could arrive.
constexpr int kShortRun = 6;

// The fields of a record, each as wide as the model.
enum Field : uint8_t { kKey, kValue, kDecay, kRate, kFields };

// S = diag(decay) S + removal * recalled^T + key * value^T
struct Wkv7Update {
    static constexpr int kMostVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;

    Rows decays;
    Rows removals;
    Rows keys;

    struct Factors {
        Floats decay;
        Floats removal;
        Floats key;
    };

    template <int kVectors>
    struct Change {
        const float* decays;
        const float* removals;
        const float* keys;
        Floats values[kVectors];
        Floats recalled[kVectors];

        [[nodiscard]] HWY_INLINE Factors row(size_t i) const {
            return {hn::Set(df, decays[i]), hn::Set(df, removals[i]), hn::Set(df, keys[i])};
        }
        [[nodiscard]] HWY_INLINE Floats apply(const Factors& row, int v, Floats cells) const {
            return hn::MulAdd(cells, row.decay, hn::MulAdd(row.removal, recalled[v], hn::Mul(row.key, values[v])));
        }
    };

    template <int kVectors>
    HWY_INLINE Change<kVectors> step(int t, const float* values, const Floats (&recalled)[kVectors]) const {
        Change<kVectors> change{decays[t], removals[t], keys[t]};
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            change.values[v] = hn::Load(df, values + v * kLanes);
            change.recalled[v] = recalled[v];
        }
        return change;
    }
};

// One head of one sequence.
class Head {
public:
    Head(const Wkv7Op& op, std::span<const Rows> values, const Recurrence& run, int head, Scratch scratch)
        : op_(op),
          values_(values),
          run_(run),
          size_(op.head_size),
          start_(head * size_),
          width_(op.weights.bonus.size()),
          matrix_{static_cast<size_t>(start_) * size_, scratch.take<float>(static_cast<size_t>(size_) * size_),
                  window_rows(scratch, size_), window_rows(scratch, size_), window_rows(scratch, size_)},
          update_{window_rows(scratch, size_), window_rows(scratch, size_), window_rows(scratch, size_)},
          bonuses_(window_rows(scratch, size_)) {}

    void run() const {
        for_each_window(run_, [&](Window window) HWY_ATTR {
            for (int t = 0; t < window.count; ++t) prepare(window.first + t, t);
            if (run_.steps() <= kShortRun && start_ + size_ < static_cast<int>(width_)) prefetch_next_head();
            scan_matrix(run_, window, matrix_, update_);
            for (int t = window.first_new; t < window.count; ++t) write_output(run_.row(window.first + t), t);
        });
    }

private:
    [[nodiscard]] float* part(ValueId id, int row) const { return values_[id][row] + start_; }
    [[nodiscard]] const float* input(int step, ValueId id, Field field) const {
        return run_.input(step, values_[id], field * width_) + start_;
    }
    [[nodiscard]] const float* weight(const std::vector<float>& weights) const { return weights.data() + start_; }

    void prefetch_row(int row, int from) const {
        const auto fetch = [&](ValueId id) HWY_ATTR { prefetch_floats(part(id, row) + from, size_); };
        for (const ValueId id : {op_.receptance, op_.key, op_.value, op_.decay, op_.rate, op_.gate, op_.out}) fetch(id);
        if (op_.residual) fetch(op_.residual->first), fetch(op_.residual->share);
    }

    // A thread most likely takes that head next.
    void prefetch_next_head() const {
        const auto fetch = [&](const float* record) HWY_ATTR {
            for (int field = 0; field < kFields; ++field) prefetch_floats(record + field * width_ + size_, size_);
        };
        for (int step = 0; step < run_.steps(); ++step) {
            if (step < run_.replayed()) fetch(input(step, op_.key, kKey));
            if (step >= run_.replayed()) prefetch_row(run_.row(step), size_);
            if (step >= run_.first_logged()) fetch(run_.log(step) + start_);
        }
    }

    void read_value(int step, float* out) const {
        const float* value = input(step, op_.value, kValue);
        const std::optional<ValueResidual>& residual = op_.residual;
        if (!residual || step < run_.replayed()) return copy_floats(value, out, size_);
        const float* first = part(residual->first, run_.row(step));
        const float* share = part(residual->share, run_.row(step));
        const float* bias = weight(residual->share_bias);
        for (int i = 0, size = size_; i < size; i += kLanes) {
            hn::Store(blend(load_floats(value + i), load_floats(first + i),
                            sigmoid(hn::Add(load_floats(share + i), load_floats(bias + i)))),
                      df, out + i);
        }
    }

    void prepare(int step, int t) const {
        constexpr int kAhead = 3;
        constexpr float kDecayScale = -0.60653066F;  // -e^-0.5
        constexpr float kLeastLength = 1e-12F;
        if (step >= run_.replayed() && step + kAhead < run_.steps()) prefetch_row(run_.row(step + kAhead), 0);
        const int size = size_;
        const Wkv7Weights& weights = op_.weights;
        const float* key = input(step, op_.key, kKey);
        const float* decay = input(step, op_.decay, kDecay);
        const float* rate = input(step, op_.rate, kRate);
        read_value(step, matrix_.values[t]);

        float* probe = matrix_.probes[t];
        for (int i = 0; i < size; i += kLanes)
            hn::Store(hn::Mul(load_floats(key + i), load_floats(weight(weights.removal_scale) + i)), df, probe + i);
        scale_floats(probe, size, 1 / std::max(std::sqrt(sum_of_squares(probe, size)), kLeastLength));
        for (int i = 0; i < size; i += kLanes) {
            const Floats w = hn::Add(load_floats(decay + i), load_floats(weight(weights.decay_bias) + i));
            const Floats a = sigmoid(hn::Add(load_floats(rate + i), load_floats(weight(weights.rate_bias) + i)));
            const Floats key_scale = blend(hn::Set(df, 1.0F), a, load_floats(weight(weights.rate_share) + i));
            hn::Store(exponential(times_sigmoid(hn::Set(df, kDecayScale), w)), df, update_.decays[t] + i);
            hn::Store(hn::Mul(hn::Neg(load_floats(probe + i)), a), df, update_.removals[t] + i);
            hn::Store(hn::Mul(load_floats(key + i), key_scale), df, update_.keys[t] + i);
        }
        if (step >= run_.replayed()) prepare_output(run_.row(step), t);
        if (step >= run_.first_logged()) {
            float* record = run_.log(step) + start_;
            copy_floats(key, record + kKey * width_, size);
            copy_floats(matrix_.values[t], record + kValue * width_, size);
            copy_floats(decay, record + kDecay * width_, size);
            copy_floats(rate, record + kRate * width_, size);
        }
    }

    void prepare_output(int row, int t) const {
        const int size = size_;
        const float* receptance = part(op_.receptance, row);
        copy_floats(receptance, matrix_.queries[t], size);
        Floats sum = hn::Zero(df);
        for (int i = 0; i < size; i += kLanes) {
            sum = hn::MulAdd(hn::Mul(load_floats(receptance + i), load_floats(update_.keys[t] + i)),
                             load_floats(weight(op_.weights.bonus) + i), sum);
        }
        const Floats bonus = hn::SumOfLanes(df, sum);
        for (int i = 0; i < size; i += kLanes)
            hn::Store(hn::Mul(bonus, load_floats(matrix_.values[t] + i)), df, bonuses_[t] + i);
    }

    void write_output(int row, int t) const {
        float* mixed = matrix_.values[t];
        layer_norm(op_.weights.norm, start_, size_, mixed, mixed);
        const float* bonus = bonuses_[t];
        const float* gate = part(op_.gate, row);
        float* out = part(op_.out, row);
        for (int i = 0, size = size_; i < size; i += kLanes) {
            hn::Store(hn::Mul(hn::Add(load_floats(mixed + i), load_floats(bonus + i)), load_floats(gate + i)), df,
                      out + i);
        }
    }

    const Wkv7Op& op_;
    std::span<const Rows> values_;
    const Recurrence& run_;
    int size_;
    int start_;
    size_t width_;
    HeadMatrix matrix_;
    Wkv7Update update_;
    Rows bonuses_;  // what the current token adds to each output
};

}  // namespace

void run_wkv7_head(const Wkv7Op& op, std::span<const Rows> values, const Recurrence& run, int head, Scratch scratch) {
    Head(op, values, run, head, scratch).run();
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {

HWY_EXPORT(run_wkv7_head);

ScratchBytes wkv7_scratch(const Wkv7Op& op) {
    constexpr size_t kWindowVectors = 7;
    return {.per_thread = (op.head_size + kWindowVectors * HWY_NAMESPACE::kWindow) * op.head_size * sizeof(float)};
}

void wkv7(const Wkv7Op& op, std::span<const Rows> values, const Batch& batch, Workers& workers) {
    const int heads = static_cast<int>(op.weights.bonus.size()) / op.head_size;
    workers.for_each(static_cast<int>(batch.sequences.size()) * heads, [&](int task, int thread) {
        HWY_DYNAMIC_DISPATCH(run_wkv7_head)(op, values, {batch, task / heads, op.slice}, task % heads,
                                            workers.scratch(thread));
    });
}

}  // namespace reprise::cpu
#endif
