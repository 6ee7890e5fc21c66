#include "backends/cpu/kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/pages_coded-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSpanTokens = 8 * kPageTokens;
// The queries of a bundle share each page while it is in the cache.
constexpr int kBundleQueries = 8 * kTileQueries;
// Room for the sums of spans that are computed apart, in queries.
constexpr int kSharedSums = 8192;
constexpr float kNoScore = -1e30F;

// A KV head's keys and then its values, in the page that holds a position.
std::byte* planes_at(const AttentionContext& context, PageSlice slice, int sequence, int kv_head, int position) {
    const BufferId id = context.batch.sequences[sequence].pages[position / kPageTokens];
    return context.batch.buffers->at<std::byte>(Pool::kPage, id) + slice.offset +
           context.shape.plane_bytes() * 2 * kv_head;
}

// out = rope(norm(x)). `partners` is scratch for one head.
void prepare_head(const float* x, const std::optional<RmsNorm>& norm, int row, const AttentionContext& context,
                  float* partners, float* out) {
    const AttentionShape& shape = context.shape;
    if (norm) {
        rms_norm(*norm, x, out);
    } else {
        std::copy_n(x, shape.head_size, out);
    }
    const bool halves = shape.rope_pairs == RopePairs::kHalves;
    if (halves) {
        const size_t pairs = shape.rope_frequencies.size();
        std::fill(std::rotate_copy(out, out + pairs, out + 2 * pairs, partners), partners + context.rope.dims(), 0.0F);
    }
    for (int i = 0; i < context.rope.dims(); i += kLanes) {
        const Floats own = load_floats(out + i);
        const Floats partner = halves ? load_floats(partners + i) : hn::Reverse2(df, own);
        const Floats straight = hn::Mul(own, load_floats(context.rope.cos(row) + i));
        hn::Store(hn::MulAdd(partner, load_floats(context.rope.sin(row) + i), straight), df, out + i);
    }
}

// For each query, a softmax in the making: values weighted by e^(score - peak), followed by the peak and the weights'
// sum.
struct Sums {
    Rows rows;
    int head_size;

    Sums(float* data, int head_size) : rows{data, stride_for(head_size)}, head_size(head_size) {}

    static size_t stride_for(int head_size) { return head_size + kVectorFloats; }
    [[nodiscard]] float& peak(int q) const { return rows[q][head_size]; }
    [[nodiscard]] float& weight(int q) const { return rows[q][head_size + 1]; }

    void clear(int queries) const {
        std::fill_n(rows.data, queries * rows.stride, 0.0F);
        for (int q = 0; q < queries; ++q) peak(q) = kNoScore;
    }

    void merge(const Sums& later, int queries) const {
        for (int q = 0; q < queries; ++q) {
            if (later.weight(q) == 0) continue;
            const float top = std::max(peak(q), later.peak(q));
            const float old_share = std::exp(peak(q) - top);
            const float new_share = std::exp(later.peak(q) - top);
            for (int i = 0; i < head_size; i += kLanes) {
                const Floats old = hn::Mul(load_floats(rows[q] + i), hn::Set(df, old_share));
                hn::Store(hn::MulAdd(load_floats(later.rows[q] + i), hn::Set(df, new_share), old), df, rows[q] + i);
            }
            weight(q) = weight(q) * old_share + later.weight(q) * new_share;
            peak(q) = top;
        }
    }
};

// Consecutive queries of one sequence and KV head, counted over its rows and the heads within each.
struct Bundle {
    int sequence;
    int kv_head;
    int first;
    int queries;
    int spans;
};

class BundleRun {
public:
    BundleRun(const AttendOp& op, Rows in, const AttentionContext& context, const Bundle& bundle, Scratch& scratch)
        : op_(op),
          in_(in),
          context_(context),
          bundle_(bundle),
          size_(context.shape.head_size),
          group_(context.shape.heads / context.shape.kv_heads),
          type_(context.shape.kv_type),
          queries_{scratch.take<float>(kBundleQueries * Sums::stride_for(size_)), Sums::stride_for(size_)},
          scores_{scratch.take<float>(size_t{kBundleQueries} * kPageTokens), kPageTokens},
          partners_(scratch.take<float>(size_)),
          short_queries_(Shorts::take(scratch, kBundleQueries, size_)),
          short_weights_(Shorts::take(scratch, kBundleQueries, kPageTokens)) {}

    void prepare_queries() const {
        for (int q = 0; q < bundle_.queries; ++q) {
            prepare_head(input(q), op_.query_norm, row(q), context_, partners_, queries_[q]);
            scale_floats(queries_[q], size_, 1 / std::sqrt(static_cast<float>(size_)));
            if (type_ == KvType::kQ8) hadamard(queries_[q], size_);
            if (type_ != KvType::kF16) short_queries_.set_query(q, queries_[q], size_);
        }
    }

    void sum_span(int span, const Sums& sums) const {
        sums.clear(bundle_.queries);
        const int end = position(bundle_.queries - 1) + 1;
        for (int start = span * kSpanTokens; start < std::min(end, (span + 1) * kSpanTokens); start += kPageTokens) {
            const Plane keys{planes(start), planes(start + kPageTokens < end ? start + kPageTokens : start)};
            const size_t plane_bytes = context_.shape.plane_bytes();
            const Plane values{keys.data + plane_bytes, keys.upcoming + plane_bytes};
            const int tokens = std::min(kPageTokens, end - start);
            alignas(kLineBytes) float carry[round_up(kBundleQueries, kVectorFloats)]{};
            if (type_ != KvType::kF16) {
                const bool q8 = type_ == KvType::kQ8;
                (q8 ? score_coded<int8_t> : score_coded<int16_t>)(bundle_.queries, short_queries_, keys, size_,
                                                                  scores_);
                weigh_scores(start, sums, carry);
                (q8 ? mix_coded<int8_t> : mix_coded<int16_t>)(bundle_.queries, scores_, short_weights_, values, size_,
                                                              tokens, carry, sums.rows);
            } else {
                multiply(bundle_.queries, queries_, halves_of(keys, size_, kPageTokens), nullptr, scores_);
                weigh_scores(start, sums, carry);
                multiply(bundle_.queries, scores_, halves_of(values, tokens, size_), carry, sums.rows);
            }
        }
    }

    void write(const Sums& sums, Rows out) const {
        for (int q = 0; q < bundle_.queries; ++q) {
            if (type_ == KvType::kQ8) hadamard(sums.rows[q], size_);
            const Floats inverse = hn::Set(df, sums.weight(q) == 0 ? 0 : 1 / sums.weight(q));
            const float* gate = input(q) + size_;
            float* to = out[row(q)] + head(q) * size_;
            for (int i = 0; i < size_; i += kLanes) {
                const Floats mean = hn::Mul(load_floats(sums.rows[q] + i), inverse);
                hn::Store(op_.gated ? times_sigmoid(mean, load_floats(gate + i)) : mean, df, to + i);
            }
        }
    }

private:
    [[nodiscard]] int row(int q) const {
        return context_.batch.first_rows[bundle_.sequence] + (bundle_.first + q) / group_;
    }
    [[nodiscard]] int head(int q) const { return bundle_.kv_head * group_ + (bundle_.first + q) % group_; }
    [[nodiscard]] int position(int q) const { return context_.batch.rows[row(q)].position; }
    [[nodiscard]] const float* input(int q) const { return in_[row(q)] + head(q) * size_ * (op_.gated ? 2 : 1); }

    [[nodiscard]] const std::byte* planes(int position) const {
        return planes_at(context_, op_.slice, bundle_.sequence, bundle_.kv_head, position);
    }

    // Turns a page's scores into weights, and leaves in `carry` what the earlier sums shrink by. A page that a query
    // cannot see leaves its sums exactly as they were.
    void weigh_scores(int start, const Sums& sums, float* carry) const {
        constexpr int kVectors = kPageTokens / kLanes;
        const bool all_visible = start >= op_.first_position && start + kPageTokens <= position(0) + 1;
        float added[kBundleQueries];
        for (int q = 0; q < bundle_.queries; ++q) {
            float* scores = scores_[q];
            if (!all_visible) {
                constexpr float kHidden = -std::numeric_limits<float>::infinity();
                std::fill(scores, scores + std::clamp(op_.first_position - start, 0, kPageTokens), kHidden);
                std::fill(scores + std::clamp(position(q) + 1 - start, 0, kPageTokens), scores + kPageTokens, kHidden);
            }
            Floats top = hn::Set(df, sums.peak(q));
            REPRISE_UNROLL
            for (int v = 0; v < kVectors; ++v) top = hn::Max(top, load_floats(scores + v * kLanes));
            top = hn::MaxOfLanes(df, top);
            Floats total = hn::Zero(df);
            for (int v = 0; v < kVectors; ++v) {
                const Floats weight = exponential(hn::Sub(load_floats(scores + v * kLanes), top));
                hn::Store(weight, df, scores + v * kLanes);
                total = hn::Add(total, weight);
            }
            added[q] = hn::ReduceSum(df, total);
            carry[q] = sums.peak(q) - hn::GetLane(top);
            sums.peak(q) = hn::GetLane(top);
        }
        for (int q = 0; q < bundle_.queries; q += kLanes) hn::Store(exponential(load_floats(carry + q)), df, carry + q);
        for (int q = 0; q < bundle_.queries; ++q) sums.weight(q) = sums.weight(q) * carry[q] + added[q];
    }

    const AttendOp& op_;
    Rows in_;
    const AttentionContext& context_;
    const Bundle& bundle_;
    int size_;
    int group_;
    KvType type_;
    Rows queries_;
    Rows scores_;
    float* partners_;
    Shorts short_queries_;
    Shorts short_weights_;
};

std::span<const Bundle> list_bundles(const AttentionContext& context, Scratch& scratch) {
    const int group = context.shape.heads / context.shape.kv_heads;
    auto* bundles = scratch.take<Bundle>(static_cast<size_t>(context.batch.size()) * context.shape.heads);
    size_t count = 0;
    for (int kv_head = 0; kv_head < context.shape.kv_heads; ++kv_head) {
        int sequence = 0;
        for (const SequenceStep& step : context.batch.sequences) {
            for (int first = 0; first < step.rows * group; first += kBundleQueries) {
                const int queries = std::min(kBundleQueries, step.rows * group - first);
                const int last_position = step.position + (first + queries - 1) / group;
                bundles[count++] = {sequence, kv_head, first, queries, last_position / kSpanTokens + 1};
            }
            ++sequence;
        }
    }
    return {bundles, count};
}

}  // namespace

void target_store_kv(const StoreKvOp& op, Rows keys, Rows values, const AttentionContext& context) {
    // The keys of this many positions share a cache line, so one task writes them all.
    constexpr int kTaskRows = kLineBytes / sizeof(Half);
    const AttentionShape& shape = context.shape;
    const Batch& batch = context.batch;
    const int size = shape.head_size;
    const auto store = shape.kv_type == KvType::kQ8    ? store_coded<int8_t>
                       : shape.kv_type == KvType::kQ16 ? store_coded<int16_t>
                                                       : store_f16;
    const int runs = (batch.size() + kTaskRows - 1) / kTaskRows;
    context.workers.for_each(shape.kv_heads * runs, [&](int task, int thread) HWY_ATTR {
        Scratch scratch = context.workers.scratch(thread);
        auto* partners = scratch.take<float>(size);
        auto* key = scratch.take<float>(size);
        const int kv_head = task / runs;
        const int first = task % runs * kTaskRows;
        for (int row = first; row < std::min(batch.size(), first + kTaskRows); ++row) {
            const int position = batch.rows[row].position;
            prepare_head(keys[row] + kv_head * size, op.key_norm, row, context, partners, key);
            store(key, values[row] + kv_head * size, size, position % kPageTokens,
                  planes_at(context, op.slice, batch.rows[row].sequence, kv_head, position), scratch);
        }
    });
}

void target_attend(const AttendOp& op, Rows queries, Rows out, const AttentionContext& context) {
    Workers& workers = context.workers;
    const int size = context.shape.head_size;
    const size_t stride = Sums::stride_for(size);
    Scratch shared = workers.shared_scratch();
    const std::span<const Bundle> bundles = list_bundles(context, shared);
    const int count = static_cast<int>(bundles.size());
    int spans = 0;
    int most_queries = 0;
    for (const Bundle& bundle : bundles) {
        spans = std::max(spans, bundle.spans);
        most_queries = std::max(most_queries, bundle.queries);
    }

    // With too few bundles to keep the threads busy, their spans become tasks too.
    const bool apart = spans > 1 && count < 4 * workers.threads() && count * spans * most_queries <= kSharedSums;
    auto* span_sums = shared.take<float>(kSharedSums * stride);
    const auto sums_apart = [&](int bundle, int span) {
        return Sums(span_sums + (bundle * spans + span) * most_queries * stride, size);
    };
    workers.for_each(apart ? count * spans : 0, [&](int task, int thread) HWY_ATTR {
        const Bundle& bundle = bundles[task / spans];
        if (task % spans >= bundle.spans) return;
        Scratch scratch = workers.scratch(thread);
        const BundleRun run(op, queries, context, bundle, scratch);
        run.prepare_queries();
        run.sum_span(task % spans, sums_apart(task / spans, task % spans));
    });

    // False if the first query's sums are not finite.
    const auto complete = [&](const Bundle& bundle, int task, bool summed, int thread) HWY_ATTR {
        Scratch scratch = workers.scratch(thread);
        const BundleRun run(op, queries, context, bundle, scratch);
        const Sums total = summed ? sums_apart(task, 0) : Sums(scratch.take<float>(kBundleQueries * stride), size);
        const Sums part(scratch.take<float>(kBundleQueries * stride), size);
        if (!summed) {
            run.prepare_queries();
            run.sum_span(0, total);
        }
        for (int span = 1; span < bundle.spans; ++span) {
            if (!summed) run.sum_span(span, part);
            total.merge(summed ? sums_apart(task, span) : part, bundle.queries);
        }
        run.write(total, out);
        return std::all_of(total.rows[0], total.rows[0] + size, [](float x) { return std::isfinite(x); });
    };
    workers.for_each(count, [&](int task, int thread) HWY_ATTR {
        const Bundle& bundle = bundles[task];
        if (complete(bundle, task, apart, thread)) return;
        // A weight of zero does not hide NaN in a later row, which may be a wrong draft. A lone query never reads it.
        for (int q = 0; q < bundle.queries; ++q) {
            complete({bundle.sequence, bundle.kv_head, bundle.first + q, 1, bundle.spans}, task, false, thread);
        }
    });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {

HWY_EXPORT(target_store_kv);
HWY_EXPORT(target_attend);

ScratchBytes attention_scratch(const AttentionShape& shape, int max_rows) {
    const size_t query_bytes = (shape.head_size + kPageTokens) * sizeof(float);
    const size_t bundles = static_cast<size_t>(max_rows) * shape.heads * sizeof(HWY_NAMESPACE::Bundle);
    return {query_bytes * 5 * HWY_NAMESPACE::kBundleQueries, bundles + query_bytes * HWY_NAMESPACE::kSharedSums};
}

void copy_positions(const AttentionShape& shape, const std::byte* page, int tokens, std::span<std::byte> out) {
    size_t at = 0;
    const auto copy_line = [&](size_t token_bytes) {
        std::fill_n(std::copy_n(page + at, tokens * token_bytes, &out[at]), (kPageTokens - tokens) * token_bytes,
                    std::byte{});
        at += kPageTokens * token_bytes;
    };
    const size_t size = shape.head_size;
    const size_t bytes = shape.code_bytes();
    const auto copy_strips = [&](bool keys) {
        constexpr size_t kCols = CodedPlane::kStripCols;
        const CodedPlane plane = keys ? CodedPlane::of_keys(shape.head_size) : CodedPlane::of_values(shape.head_size);
        const auto copy = [&](size_t term, size_t col, size_t codes) {
            const size_t from = at + plane.index(term, col) * bytes;
            std::copy_n(page + from, codes * bytes, &out[from]);
        };
        std::fill_n(&out[at], kPageTokens * size * bytes, std::byte{});
        const size_t terms = keys ? size : tokens;
        const size_t cols = keys ? tokens : size;
        for (size_t col = 0; col < cols; col += kCols) {
            for (size_t term = 0; term + 1 < terms; term += 2) copy(term, col, 2 * std::min(kCols, cols - col));
        }
        for (size_t col = 0; terms % 2 == 1 && col < cols; ++col) copy(terms - 1, col, 1);
        at += kPageTokens * size * bytes;
        copy_line(sizeof(float));
    };
    while (at < out.size()) {
        if (shape.kv_type == KvType::kF16) {
            for (size_t i = 0; i < size; ++i) copy_line(bytes);
            copy_line(size * bytes);
        } else {
            copy_strips(true);
            copy_strips(false);
        }
    }
}

void store_kv(const StoreKvOp& op, Rows keys, Rows values, const AttentionContext& context) {
    HWY_DYNAMIC_DISPATCH(target_store_kv)(op, keys, values, context);
}

void attend(const AttendOp& op, Rows queries, Rows out, const AttentionContext& context) {
    HWY_DYNAMIC_DISPATCH(target_attend)(op, queries, out, context);
}

}  // namespace reprise::cpu
#endif
