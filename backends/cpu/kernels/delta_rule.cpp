#include "backends/cpu/kernels/delta_rule.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/delta_rule.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

// Steps are prepared this many at a time, so that scratch has a fixed size.
constexpr int kWindow = 64;
// The columns of a head's matrix are independent. A strip of this many vectors of them fits the first-level cache,
// and a state stores each strip whole, as [key][column].
constexpr int kStripVectors = 4;
constexpr float kUnitEpsilon = 1e-6F;

// One step on one strip.
struct Update {
    const float* from;
    float* to;
    const float* key;
    const float* next_key;
    const float* query;
    float* values;  // replaced by the output
    float decay;
    float strength;
    const float* upcoming;  // a strip to prefetch
};

// recalled = S^T key
template <int kVectors>
HWY_INLINE void recall(const float* strip, const float* key, int keys, Floats (&recalled)[kVectors]) {
    for (Floats& sum : recalled) sum = hn::Zero(df);
    for (int i = 0; i < keys; ++i, strip += kVectors * kLanes) {
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            recalled[v] = hn::MulAdd(hn::Load(df, strip + v * kLanes), hn::Set(df, key[i]), recalled[v]);
        }
    }
}

// One sweep updates the strip, reads the output, and does the next step's recall() with that very arithmetic.
template <bool kOutput, bool kPrefetch, int kVectors>
HWY_INLINE void advance(const Update update, int keys, Floats (&recalled)[kVectors]) {
    const Floats decay = hn::Set(df, update.decay);
    Floats error[kVectors];
    Floats output[kVectors];
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
        const Floats value = hn::Load(df, update.values + v * kLanes);
        error[v] = hn::Mul(hn::Set(df, update.strength), hn::NegMulAdd(decay, recalled[v], value));
        output[v] = recalled[v] = hn::Zero(df);
    }
    for (size_t i = 0; i < static_cast<size_t>(keys); ++i) {
        const size_t at = i * kVectors * kLanes;
        const Floats key = hn::Set(df, update.key[i]);
        const Floats next_key = hn::Set(df, update.next_key[i]);
        const Floats query = hn::Set(df, update.query[i]);
        if (kPrefetch) prefetch_bytes(update.upcoming + at, kVectors * kLanes * sizeof(float));
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            const Floats cell = hn::MulAdd(key, error[v], hn::Mul(decay, hn::Load(df, update.from + at + v * kLanes)));
            hn::Store(cell, df, update.to + at + v * kLanes);
            recalled[v] = hn::MulAdd(cell, next_key, recalled[v]);
            if (kOutput) output[v] = hn::MulAdd(cell, query, output[v]);
        }
    }
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) hn::Store(output[v], df, update.values + v * kLanes);
}

// A checkpoint is not read again soon, so it bypasses the cache.
void stream_floats(const float* from, float* to, size_t count) {
    for (size_t i = 0; i < count; i += kLanes) hn::Stream(hn::Load(df, from + i), df, to + i);
}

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
          queries_{scratch.take<float>(size_t{kWindow} * shape_.key_size), static_cast<size_t>(shape_.key_size)},
          keys_{scratch.take<float>(size_t{kWindow} * shape_.key_size), static_cast<size_t>(shape_.key_size)},
          values_{scratch.take<float>(size_t{kWindow} * shape_.value_size), static_cast<size_t>(shape_.value_size)},
          inputs_(scratch.take<const float*>(kWindow + history_)) {}

    void run() {
        first_ = 0;
        do {
            count_ = std::min(kWindow, run_.steps() - first_);
            run_window();
            first_ += kWindow;
        } while (first_ < run_.steps());
        log_inputs();
        save_history();
        if (!run_.saves().empty()) hwy::FlushStream();
    }

private:
    [[nodiscard]] int value_head(int member) const {
        return shape_.head_order == HeadOrder::kGrouped ? key_head_ * members_ + member
                                                        : member * shape_.key_heads + key_head_;
    }
    [[nodiscard]] int query_channel() const { return key_head_ * shape_.key_size; }
    [[nodiscard]] int key_channel() const { return (shape_.key_heads + key_head_) * shape_.key_size; }
    [[nodiscard]] int value_channel(int head) const {
        return 2 * shape_.key_heads * shape_.key_size + head * shape_.value_size;
    }
    [[nodiscard]] size_t matrix_offset(int head) const { return history_ * channels_ + head * matrix_floats_; }

    // Negative steps are the state's history.
    [[nodiscard]] const float* qkv(int step) const {
        return step < 0 ? run_.start() + (history_ + step) * channels_ : run_.input(step, job_.qkv);
    }

    void run_window() {
        for (int t = 0; t < count_ + history_; ++t) inputs_[t] = qkv(first_ + t - history_);
        const int first_new = std::clamp(run_.replayed() - first_, 0, count_);
        convolve(query_channel(), first_new, queries_);
        convolve(key_channel(), 0, keys_);
        const auto to_length = [size = shape_.key_size](float* x, float length) HWY_ATTR {
            scale_floats(x, size, length / std::sqrt(sum_of_squares(x, size) + kUnitEpsilon));
        };
        for (int t = 0; t < count_; ++t) to_length(keys_[t], 1);
        for (int t = first_new; t < count_; ++t)
            to_length(queries_[t], 1 / std::sqrt(static_cast<float>(shape_.key_size)));

        for (int member = 0; member < members_; ++member) {
            const int head = value_head(member);
            convolve(value_channel(head), 0, values_);
            read_gates(head);
            if (shape_.value_size % (kStripVectors * kLanes) == 0) {
                run_strips<kStripVectors>(member, first_new);
            } else {
                run_strips<1>(member, first_new);
            }
            for (int t = first_new; t < count_; ++t) write_output(head, t);
        }
    }

    void convolve(int channel, int first, const Rows out) const {
        constexpr int kAhead = 6;
        const int size = static_cast<int>(out.stride);
        const int taps = shape_.conv_taps;
        const size_t channels = channels_;
        const float* weights = weights_.conv.data() + channel;
        for (int t = first; t < count_; ++t) {
            const float* const* inputs = inputs_ + t;
            const float* ahead = inputs_[std::min(t + kAhead, count_ - 1) + history_] + channel;
            float* to = out[t];
            for (int i = 0; i < size; i += kLanes) {
                hwy::Prefetch(ahead + i);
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
        for (int t = 0; t < count_; ++t) {
            const int step = first_ + t;
            const float x = run_.input(step, job_.decay, channels_)[head] + weights_.decay_bias[head];
            const float softplus = x > 20 ? x : std::log1p(std::exp(x));
            decays_[t] = std::exp(weights_.decay_rate[head] * softplus);
            strengths_[t] = 1 / (1 + std::exp(-run_.input(step, job_.strength, channels_ + shape_.value_heads)[head]));
            if (step >= run_.replayed())
                prefetch_bytes(job_.gate[run_.row(step)] + head * shape_.value_size, shape_.value_size * 4);
        }
    }

    template <int kVectors>
    HWY_NOINLINE void run_strips(int member, int first_new) const {
        const int keys = shape_.key_size;
        const size_t strip_floats = static_cast<size_t>(keys) * kVectors * kLanes;
        const bool last_window = first_ + count_ == run_.steps();
        for (size_t at = 0; at < matrix_floats_; at += strip_floats) {
            const size_t offset = matrix_offset(value_head(member)) + at;
            const float* origin = run_.start() + offset;
            float* working = matrices_ + member * matrix_floats_ + (first_ == 0 && last_window ? 0 : at);
            const float* strip = first_ == 0 ? origin : working;
            auto save = std::ranges::find_if(run_.saves(), [&](const StateSave& candidate) {
                return first_ == 0 || run_.steps_before(candidate) > first_;
            });
            const auto due = [&](int steps) { return save != run_.saves().end() && run_.steps_before(*save) == steps; };
            const auto write_saves = [&](int steps) HWY_ATTR {
                for (; due(steps); ++save) {
                    float* to = run_.state(save->state) + offset;
                    if (to != strip) stream_floats(strip, to, strip_floats);
                }
            };

            write_saves(first_);
            Floats recalled[kVectors];
            recall(strip, keys_[0], keys, recalled);
            for (int t = 0; t < count_; ++t) {
                // A state that overwrites its origin is written there directly, while those lines are in the cache.
                const bool in_place = last_window && due(first_ + t + 1) && run_.state(save->state) == run_.start();
                float* to = in_place ? run_.state(save->state) + offset : working;
                const Update update{strip,
                                    to,
                                    keys_[t],
                                    keys_[std::min(t + 1, count_ - 1)],
                                    queries_[t],
                                    values_[t] + at / keys,
                                    decays_[t],
                                    strengths_[t],
                                    origin + strip_floats};
                const bool prefetch = first_ == 0 && t == 0;
                if (t < first_new) {
                    prefetch ? advance<false, true>(update, keys, recalled)
                             : advance<false, false>(update, keys, recalled);
                } else {
                    prefetch ? advance<true, true>(update, keys, recalled)
                             : advance<true, false>(update, keys, recalled);
                }
                strip = to;
                write_saves(first_ + t + 1);
            }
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

    void copy_channels(const float* from, float* to) const {
        const auto copy = [&](int channel, int count) {
            std::memmove(to + channel, from + channel, count * sizeof(float));
        };
        copy(query_channel(), shape_.key_size);
        copy(key_channel(), shape_.key_size);
        for (int member = 0; member < members_; ++member) copy(value_channel(value_head(member)), shape_.value_size);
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
    float decays_[kWindow];
    float strengths_[kWindow];
};

}  // namespace

void run_head_group(const DeltaRule& job, const Recurrence& run, int key_head, Scratch scratch) {
    HeadGroup(job, run, key_head, scratch).run();
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {

HWY_EXPORT(run_head_group);

ScratchBytes delta_rule_scratch(const DeltaShape& shape) {
    const size_t matrices =
        static_cast<size_t>(shape.value_heads / shape.key_heads) * shape.key_size * shape.value_size;
    const size_t window = HWY_NAMESPACE::kWindow + round_up(shape.conv_taps, kVectorFloats);
    return {.per_thread = (matrices + window * (2 * shape.key_size + shape.value_size + 2)) * sizeof(float)};
}

void delta_rule(const DeltaRule& job, const Batch& batch, Workers& workers) {
    const int heads = job.op->shape.key_heads;
    workers.for_each(static_cast<int>(batch.sequences.size()) * heads, [&](int task, int thread) {
        const Recurrence run(batch, task / heads, job.op->slice);
        HWY_DYNAMIC_DISPATCH(run_head_group)(job, run, task % heads, workers.scratch(thread));
    });
}

}  // namespace reprise::cpu
#endif
