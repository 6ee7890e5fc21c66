#include "backends/cpu/kernels/delta_rule.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/delta_rule.cpp"
#include <hwy/foreach_target.h>
// Only after that one.
#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/kernels/matrix_scan-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

constexpr float kUnitEpsilon = 1e-6F;
// How many steps ahead inputs are prefetched. A shorter run prefetches those of the next group instead.
constexpr int kAhead = 6;

// ln(1 + e^x), which keeps NaN.
HWY_INLINE Floats softplus(Floats x) {
    return hn::Add(hn::IfThenZeroElse(hn::Lt(x, hn::Zero(df)), x), hn::Log1p(df, exponential(hn::Neg(hn::Abs(x)))));
}

// S = decay * S + key * (strength * (value - decay * recalled))^T
struct DeltaUpdate {
    static constexpr int kMostVectors = 4;

    Rows keys;
    float decays[kWindow];
    float strengths[kWindow];

    template <int kVectors>
    struct Change {
        Floats decay;
        Floats errors[kVectors];
        const float* keys;

        [[nodiscard]] HWY_INLINE Floats row(size_t i) const { return hn::Set(df, keys[i]); }
        [[nodiscard]] HWY_INLINE Floats apply(Floats key, int v, Floats cells) const {
            return hn::MulAdd(key, errors[v], hn::Mul(decay, cells));
        }
    };

    template <int kVectors>
    HWY_INLINE Change<kVectors> step(int t, const float* values, const Floats (&recalled)[kVectors]) const {
        Change<kVectors> change{.decay = hn::Set(df, decays[t]), .keys = keys[t]};
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            change.errors[v] = hn::Mul(hn::Set(df, strengths[t]),
                                       hn::NegMulAdd(change.decay, recalled[v], hn::Load(df, values + v * kLanes)));
        }
        return change;
    }
};

// One key head of one sequence, with the value heads that it serves: all that shares convolution channels.
class HeadGroup {
public:
    HeadGroup(const DeltaRule& job, const Recurrence& run, int key_head, Scratch scratch)
        : job_(job),
          shape_(job.op->shape),
          weights_(job.op->weights),
          run_(run),
          key_head_(key_head),
          members_(shape_.value_heads / shape_.key_heads),
          channels_(shape_.conv_channels()),
          history_(shape_.conv_taps - 1),
          matrix_floats_(static_cast<size_t>(shape_.key_size) * shape_.value_size),
          matrices_(scratch.take<float>(members_ * matrix_floats_)),
          queries_(window_rows(scratch, shape_.key_size)),
          keys_(window_rows(scratch, shape_.key_size)),
          values_(window_rows(scratch, shape_.value_size)),
          inputs_(scratch.take<const float*>(kWindow + history_)) {}

    void advance(int first_member, int end_member) {
        update_.keys = keys_;
        for_each_window(run_, [&](Window window) HWY_ATTR { run_window(window, first_member, end_member); });
    }

    // Only once every member has advanced, as a save may overwrite the history that they read.
    void remember() const {
        log_inputs();
        save_history();
    }

private:
    [[nodiscard]] int value_head(int key_head, int member) const {
        return shape_.head_order == HeadOrder::kGrouped ? key_head * members_ + member
                                                        : member * shape_.key_heads + key_head;
    }
    [[nodiscard]] int query_channel(int key_head) const { return key_head * shape_.key_size; }
    [[nodiscard]] int key_channel(int key_head) const { return (shape_.key_heads + key_head) * shape_.key_size; }
    [[nodiscard]] int value_channel(int head) const {
        return 2 * shape_.key_heads * shape_.key_size + head * shape_.value_size;
    }
    [[nodiscard]] size_t matrix_offset(int head) const { return history_ * channels_ + head * matrix_floats_; }

    // Negative steps are the state's history.
    [[nodiscard]] const float* qkv(int step) const {
        return step < 0 ? run_.start() + (history_ + step) * channels_ : run_.input(step, job_.qkv);
    }

    void run_window(Window window, int first_member, int end_member) {
        first_ = window.first;
        count_ = window.count;
        for (int t = 0; t < count_ + history_; ++t) inputs_[t] = qkv(first_ + t - history_);
        const int first_new = window.first_new;
        convolve(query_channel(key_head_), first_new, queries_);
        convolve(key_channel(key_head_), 0, keys_);
        const auto to_length = [size = shape_.key_size](float* x, float length) HWY_ATTR {
            scale_floats(x, size, length / std::sqrt(sum_of_squares(x, size) + kUnitEpsilon));
        };
        for (int t = 0; t < count_; ++t) to_length(keys_[t], 1);
        for (int t = first_new; t < count_; ++t)
            to_length(queries_[t], 1 / std::sqrt(static_cast<float>(shape_.key_size)));

        for (int member = first_member; member < end_member; ++member) {
            const int head = value_head(key_head_, member);
            convolve(value_channel(head), 0, values_);
            read_gates(head);
            if (member + 1 == end_member && run_.steps() <= kAhead && key_head_ + 1 < shape_.key_heads)
                prefetch_group(key_head_ + 1);
            scan_matrix(run_, window,
                        {matrix_offset(head), matrices_ + member * matrix_floats_, keys_, queries_, values_}, update_);
            for (int t = first_new; t < count_; ++t) write_output(head, t);
        }
    }

    void convolve(int channel, int first, const Rows out) const {
        const int size = static_cast<int>(out.stride);
        const int taps = shape_.conv_taps;
        const size_t channels = channels_;
        const float* weights = weights_.conv.data() + channel;
        for (int t = first; t < count_; ++t) {
            const float* const* inputs = inputs_ + t;
            const float* ahead = inputs_[std::min(t + kAhead, count_ - 1) + history_] + channel;
            float* to = out[t];
            for (int i = 0; i < size; i += kLanes) {
                prefetch_line(ahead + i);
                Floats sum = hn::Zero(df);
#pragma GCC unroll 4
                for (int tap = 0; tap < taps; ++tap) {
                    sum = hn::MulAdd(load_floats(weights + tap * channels + i), load_floats(inputs[tap] + channel + i),
                                     sum);
                }
                hn::Store(silu(sum), df, to + i);
            }
        }
    }

    void read_gates(int head) {
        float* decays = update_.decays;
        float* strengths = update_.strengths;
        const int padded = round_up(count_, kLanes);
        for (int t = 0; t < padded; ++t) {
            const int step = first_ + t;
            decays[t] = t < count_ ? run_.input(step, job_.decay, channels_)[head] : 0;
            strengths[t] = t < count_ ? run_.input(step, job_.strength, channels_ + shape_.value_heads)[head] : 0;
            if (t >= count_ || step < run_.replayed()) continue;
            for (const Rows rows : {job_.gate, job_.out})
                prefetch_floats(rows[run_.row(step)] + head * shape_.value_size, shape_.value_size);
        }
        for (int t = 0; t < padded; t += kLanes) {
            const Floats x = hn::Add(load_floats(decays + t), hn::Set(df, weights_.decay_bias[head]));
            hn::StoreU(exponential(hn::Mul(hn::Set(df, weights_.decay_rate[head]), softplus(x))), df, decays + t);
            hn::StoreU(sigmoid(load_floats(strengths + t)), df, strengths + t);
        }
    }

    void write_output(int head, int t) const {
        const int row = run_.row(first_ + t);
        const float* gate = job_.gate[row] + head * shape_.value_size;
        float* out = job_.out[row] + head * shape_.value_size;
        float* values = values_[t];
        rms_norm(weights_.norm, values, values);
        for (int i = 0, size = shape_.value_size; i < size; i += kLanes) {
            hn::Store(hn::Mul(load_floats(values + i), silu(load_floats(gate + i))), df, out + i);
        }
    }

    // Calls `use` with the first channel and the size of each of a group's parts of a row.
    void for_each_part(int key_head, const auto& use) const {
        use(query_channel(key_head), shape_.key_size);
        use(key_channel(key_head), shape_.key_size);
        for (int member = 0; member < members_; ++member)
            use(value_channel(value_head(key_head, member)), shape_.value_size);
    }

    // A thread most likely takes that group next, and its history and records lie scattered in memory.
    void prefetch_group(int key_head) const {
        const auto fetch = [&](const float* row) HWY_ATTR {
            for_each_part(key_head, [&](int channel, int size) HWY_ATTR { prefetch_floats(row + channel, size); });
        };
        for (int t = 0; t < count_ + history_; ++t) fetch(inputs_[t]);
        for (int step = run_.first_logged(); step < run_.steps(); ++step) fetch(run_.log(step));
    }

    void copy_channels(const float* from, float* to) const {
        for_each_part(key_head_,
                      [&](int channel, int size) HWY_ATTR { copy_floats(from + channel, to + channel, size); });
    }

    void log_inputs() const {
        for (int step = run_.first_logged(); step < run_.steps(); ++step) {
            float* record = run_.log(step);
            copy_channels(qkv(step), record);
            if (key_head_ != 0) continue;
            std::copy_n(run_.input(step, job_.decay), shape_.value_heads, record + channels_);
            std::copy_n(run_.input(step, job_.strength), shape_.value_heads, record + channels_ + shape_.value_heads);
        }
    }

    // Oldest row first, because a save in place moves rows towards the front.
    void save_history() const {
        for (const StateSave& save : run_.saves()) {
            for (int i = 0; i < history_; ++i) {
                copy_channels(qkv(run_.steps_before(save) - history_ + i), run_.state(save.state) + i * channels_);
            }
        }
    }

    const DeltaRule& job_;
    const DeltaShape& shape_;
    const DeltaWeights& weights_;
    const Recurrence& run_;
    int key_head_;
    int members_;
    size_t channels_;
    int history_;
    size_t matrix_floats_;
    float* matrices_;  // the members' states between windows
    Rows queries_;
    Rows keys_;
    Rows values_;
    const float** inputs_;
    int first_ = 0;  // the window's steps
    int count_ = 0;
    DeltaUpdate update_;
};

}  // namespace

void target_delta_rule(const DeltaRule& job, const Batch& batch, Workers& workers) {
    const int heads = job.op->shape.key_heads;
    const int members = job.op->shape.value_heads / heads;
    const int groups = static_cast<int>(batch.sequences.size()) * heads;
    // With too few groups to keep the threads busy, each member is a task, and convolves the keys for itself.
    const int parts = groups < 2 * workers.threads() ? members : 1;
    const auto with_group = [&](int group, int thread, const auto& body) HWY_ATTR {
        const Recurrence run(batch, group / heads, job.op->slice);
        body(HeadGroup(job, run, group % heads, workers.scratch(thread)));
    };
    workers.for_each(groups * parts, [&](int task, int thread) HWY_ATTR {
        with_group(task / parts, thread, [&](HeadGroup&& group) HWY_ATTR {
            group.advance(task % parts, task % parts + members / parts);
            if (parts == 1) group.remember();
        });
    });
    workers.for_each(parts == 1 ? 0 : groups, [&](int task, int thread) HWY_ATTR {
        with_group(task, thread, [](const HeadGroup& group) HWY_ATTR { group.remember(); });
    });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {

HWY_EXPORT(target_delta_rule);

ScratchBytes delta_rule_scratch(const DeltaShape& shape) {
    const size_t matrices =
        static_cast<size_t>(shape.value_heads / shape.key_heads) * shape.key_size * shape.value_size;
    const size_t window = HWY_NAMESPACE::kWindow + round_up(shape.conv_taps, kVectorFloats);
    return {.per_thread = (matrices + window * (2 * shape.key_size + shape.value_size + 2)) * sizeof(float)};
}

void delta_rule(const DeltaRule& job, const Batch& batch, Workers& workers) {
    HWY_DYNAMIC_DISPATCH(target_delta_rule)(job, batch, workers);
}

}  // namespace reprise::cpu
#endif
