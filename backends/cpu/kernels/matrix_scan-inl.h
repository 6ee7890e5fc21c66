// The recurrence that the delta rule and RWKV-7 share: recall from a matrix, rewrite it, and query it.
#if defined(REPRISE_MATRIX_SCAN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_MATRIX_SCAN_INL_H
#undef REPRISE_MATRIX_SCAN_INL_H
#else
#define REPRISE_MATRIX_SCAN_INL_H
#endif

#include <algorithm>

#include "backends/cpu/batch.h"
#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Steps are prepared this many at a time, so that scratch has a fixed size.
inline constexpr int kWindow = 64;
// The columns of a head's matrix are independent, so it is scanned in strips, which a state stores whole, as
// [key][column]. The first-level cache holds two of this size: the one at work, and the one that it is read from.
inline constexpr size_t kStripBytes = 16 << 10;

// Some consecutive steps of a Recurrence.
struct Window {
    int first = 0;
    int count = 0;
    int first_new = 0;  // counted from `first`: the earlier ones are replayed, and have no output
};

template <class Body>
HWY_INLINE void for_each_window(const Recurrence& run, const Body& body) {
    for (int first = 0; first < run.steps(); first += kWindow) {
        const int count = std::min(kWindow, run.steps() - first);
        body(Window{first, count, std::clamp(run.replayed() - first, 0, count)});
    }
    if (!run.saves().empty()) hwy::FlushStream();
}

HWY_INLINE void prefetch_floats(const float* start, int count) {
    for (int i = 0; i < count; i += kVectorFloats) prefetch_line(start + i);
}

inline Rows window_rows(Scratch& scratch, size_t width) {
    return {scratch.take<float>(kWindow * width), width};
}

// One head's matrix S[key][column], and a vector of each kind for each step of a window.
struct HeadMatrix {
    size_t offset;   // in the op's slice of a state
    float* working;  // holds it between windows
    Rows probes;     // a step recalls S^T probe before it changes S
    Rows queries;    // and replaces its values by S^T query afterwards
    Rows values;
};

// `Rule` says how a step changes S. Its `step(t, values, recalled)` returns a change, which has two functions:
// `row(i)` loads what key i needs, and `apply(row, v, cells)` returns the new cells of that row's vector v.
// Its `kMostVectors` is the widest strip that leaves a change in registers.
template <class Rule, int kVectors>
class StripScan {
public:
    static HWY_NOINLINE void run(const Recurrence& run, Window window, const HeadMatrix head, const Rule& rule) {
        const size_t keys = head.probes.stride;
        const size_t strip_floats = keys * kRowFloats;
        const bool last_window = window.first + window.count == run.steps();
        const auto first_save = std::ranges::find_if(run.saves(), [&](const StateSave& candidate) {
            return window.first == 0 || run.steps_before(candidate) > window.first;
        });
        // The next strip comes from memory at an even pace, while all the sweeps of this one run.
        const size_t pace = window.first == 0 ? (kRowFloats * kChains + window.count) / (window.count + 1) : 0;
        for (size_t at = 0; at < keys * head.values.stride; at += strip_floats) {
            const size_t offset = head.offset + at;
            const float* origin = run.start() + offset;
            float* working = head.working + (window.first == 0 && last_window ? 0 : at);
            const float* strip = window.first == 0 ? origin : working;
            auto save = first_save;
            const auto due = [&](int t) {
                return save != run.saves().end() && run.steps_before(*save) == window.first + t;
            };
            const auto write_saves = [&](int t) HWY_ATTR {
                for (; due(t); ++save) {
                    // A checkpoint is not read again soon, so it bypasses the cache.
                    float* to = run.state(save->state) + offset;
                    for (size_t i = 0; i < strip_floats && to != strip; i += kLanes)
                        hn::Stream(hn::Load(df, strip + i), df, to + i);
                }
            };

            write_saves(0);
            Prefetch ahead{pace == 0 ? working : origin + strip_floats, pace};
            Floats recalled[kVectors];
            recall(strip, head.probes[0], keys, ahead, recalled);
            for (int t = 0; t < window.count; ++t) {
                // A state that overwrites its origin is written there directly, while those lines are in the cache.
                const bool in_place = last_window && due(t + 1) && run.state(save->state) == run.start();
                const Sweep sweep{strip,
                                  in_place ? run.state(save->state) + offset : working,
                                  head.probes[t + 1],
                                  head.queries[t],
                                  head.values[t] + at / keys,
                                  keys};
                const auto change = rule.step(t, sweep.values, recalled);
                if (t + 1 == window.count && t >= window.first_new) {
                    advance<false, true>(sweep, change, ahead, recalled);
                } else if (t + 1 == window.count) {
                    advance<false, false>(sweep, change, ahead, recalled);
                } else if (t >= window.first_new) {
                    advance<true, true>(sweep, change, ahead, recalled);
                } else {
                    advance<true, false>(sweep, change, ahead, recalled);
                }
                strip = sweep.to;
                write_saves(t + 1);
            }
        }
    }

private:
    static constexpr int kRowFloats = kVectors * kLanes;
    // A sum over the keys is this many, of alternate keys, so that four multiply-adds need not wait for each other.
    static constexpr int kChains = std::min(2, 4 / kVectors);

    struct Sweep {
        const float* from;
        float* to;
        const float* next_probe;
        const float* query;
        float* values;
        size_t keys;
    };

    struct Prefetch {
        const float* next;
        size_t pace;  // in floats for each kChains keys: at most half of theirs

        HWY_INLINE void step() {
            REPRISE_UNROLL
            for (int i = 0; i < kRowFloats * kChains / 2; i += kVectorFloats) prefetch_line(next + i);
            next += pace;
        }
    };

    struct Sums {
        Floats chains[kChains][kVectors];

        HWY_INLINE Sums() {
            REPRISE_UNROLL
            for (int i = 0; i < kChains * kVectors; ++i) chains[i / kVectors][i % kVectors] = hn::Zero(df);
        }
        HWY_INLINE void add(int chain, int v, Floats cells, Floats factor) {
            chains[chain][v] = hn::MulAdd(cells, factor, chains[chain][v]);
        }
        [[nodiscard]] HWY_INLINE Floats total(int v) const {
            Floats sum = chains[0][v];
            REPRISE_UNROLL
            for (int chain = 1; chain < kChains; ++chain) sum = hn::Add(sum, chains[chain][v]);
            return sum;
        }
    };

    static HWY_INLINE void recall(const float* strip, const float* probe, size_t keys, Prefetch& ahead,
                                  Floats (&recalled)[kVectors]) {
        Sums sums;
        for (size_t first = 0; first < keys; first += kChains) {
            ahead.step();
            REPRISE_UNROLL
            for (int chain = 0; chain < kChains; ++chain, strip += kRowFloats) {
                const Floats factor = hn::Set(df, probe[first + chain]);
                REPRISE_UNROLL
                for (int v = 0; v < kVectors; ++v) sums.add(chain, v, hn::Load(df, strip + v * kLanes), factor);
            }
        }
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) recalled[v] = sums.total(v);
    }

    // One sweep changes the strip, reads the output, and does the next step's recall() with that very arithmetic.
    template <bool kRecall, bool kOutput, class Change>
    static HWY_INLINE void advance(const Sweep sweep, const Change& change, Prefetch& ahead,
                                   Floats (&recalled)[kVectors]) {
        Sums next;
        Sums output;
        for (size_t first = 0; first < sweep.keys; first += kChains) {
            ahead.step();
            REPRISE_UNROLL
            for (int chain = 0; chain < kChains; ++chain) {
                const size_t i = first + chain;
                const auto row = change.row(i);
                const Floats next_probe = kRecall ? hn::Set(df, sweep.next_probe[i]) : hn::Zero(df);
                const Floats query = kOutput ? hn::Set(df, sweep.query[i]) : hn::Zero(df);
                REPRISE_UNROLL
                for (int v = 0; v < kVectors; ++v) {
                    const size_t at = i * kRowFloats + v * kLanes;
                    const Floats cells = change.apply(row, v, hn::Load(df, sweep.from + at));
                    if (kRecall) next.add(chain, v, cells, next_probe);
                    if (kOutput) output.add(chain, v, cells, query);
                    hn::Store(cells, df, sweep.to + at);
                }
            }
        }
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            recalled[v] = next.total(v);
            if (kOutput) hn::Store(output.total(v), df, sweep.values + v * kLanes);
        }
    }
};

// Takes the matrix through a window's steps, and writes the saves that fall within it.
template <class Rule, int kVectors = Rule::kMostVectors>
HWY_INLINE void scan_matrix(const Recurrence& run, Window window, const HeadMatrix& head, const Rule& rule) {
    if constexpr (kVectors > 1) {
        constexpr size_t kColumns = kVectors * kLanes;
        if (head.values.stride % kColumns != 0 || head.probes.stride * kColumns * sizeof(float) > kStripBytes)
            return scan_matrix<Rule, kVectors / 2>(run, window, head, rule);
    }
    StripScan<Rule, kVectors>::run(run, window, head, rule);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
