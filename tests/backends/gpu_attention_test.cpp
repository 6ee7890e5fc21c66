// Attention's kernels and their plan, on contexts longer than whole programs can afford here.
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "backends/backend.h"
#include "backends/gpu/attention_plan.h"
#include "backends/gpu/matrix_units.h"
#include "backends/weights/half.h"
#include "tests/backends/bench.h"
#include "tests/backends/support.h"

namespace reprise::test {
namespace {

using namespace gpu;

// One sequence's keys and values, as [position][KV head][keys, values][dimension].
struct KeysAndValues {
    int kv_heads;
    int size;
    std::vector<float> values;

    [[nodiscard]] const float* at(int position, int head, int which) const {
        return &values[((position * kv_heads + head) * 2 + which) * size];
    }

    // With NaN before the layer's slice and after the last position.
    Address put_pages(Bench& bench, int length, int slice_bytes) {
        std::vector<Address> pages;
        for (int start = 0; start < length; start += kPageTokens) {
            std::vector<Float16> page(slice_bytes / 2, to_float16(std::nanf("")));
            for (int i = 0; i < 2 * kv_heads * kPageTokens; ++i) {
                const int position = start + i % kPageTokens;
                for (int d = 0; d < size; ++d) {
                    const int plane = i / kPageTokens;
                    page.push_back(
                        to_float16(position < length ? at(position, plane / 2, plane % 2)[d] : std::nanf("")));
                }
            }
            pages.push_back(bench.put(page));
        }
        return bench.put(pages);
    }

    // The same as q8. It rounds `values` to what the pages hold.
    Address put_q8_pages(Bench& bench, int length, int slice_bytes) {
        const int plane_bytes = kPageTokens * (size + 4);
        std::vector<Address> pages;
        for (int start = 0; start < length; start += kPageTokens) {
            std::vector<uint8_t> page(slice_bytes + 2 * kv_heads * plane_bytes, 0xFF);
            for (int i = 0; i < 2 * kv_heads * std::min(kPageTokens, length - start); ++i) {
                const int slot = i / (2 * kv_heads);
                uint8_t* plane = &page[slice_bytes + i % (2 * kv_heads) * plane_bytes];
                const std::span head(&values[(start * 2 * kv_heads + i) * size], size);
                const float scale = std::max(std::ranges::max(head), -std::ranges::min(head)) / 127;
                for (int d = 0; d < size; ++d) {
                    const float code = std::round(head[d] / scale);
                    plane[slot * size + d] = static_cast<uint8_t>(code + 128);
                    head[d] = code * scale;
                }
                std::memcpy(plane + kPageTokens * size + 4 * slot, &scale, 4);
            }
            pages.push_back(bench.put(page));
        }
        return bench.put(pages);
    }

    [[nodiscard]] std::vector<double> attend(const float* query, int head, int first, int last) const {
        std::vector<double> mixed(size);
        double mass = 0;
        for (int position = first; position <= last; ++position) {
            const double weight = std::exp(std::inner_product(query, query + size, at(position, head, 0), 0.0));
            mass += weight;
            for (int d = 0; d < size; ++d) mixed[d] += weight * at(position, head, 1)[d];
        }
        for (double& x : mixed) x = mass == 0 ? 0 : x / mass;
        return mixed;
    }
};

constexpr int kAmpleParts = 2048;

AttentionPlanner planner_for(const AttentionShape& shape, bool on_units, int busy_groups, int parts) {
    return {Program{.ops = {AttendOp{.shape = shape}}}, {.busy_groups = busy_groups}, on_units, parts};
}

std::vector<RowInfo> rows_of(const std::vector<std::pair<int, int>>& runs) {
    std::vector<RowInfo> rows;
    for (int sequence = 0; const auto& [first, end] : runs) {
        for (int at = first; at < end; ++at) rows.push_back({.position = at, .sequence = sequence});
        ++sequence;
    }
    return rows;
}

// Runs of rows, each of a sequence of its own.
class RaggedBatch {
public:
    RaggedBatch(AttentionShape shape, const MatrixUnits* units, const std::vector<std::pair<int, int>>& runs)
        : rows(rows_of(runs)), shape_(std::move(shape)), units_(units), size_(shape_.head_size) {
        Random random(size_);
        std::vector<Address> pages;
        for (const auto& [first, end] : runs) {
            KeysAndValues& context = contexts_.emplace_back(
                shape_.kv_heads, size_, random_floats(random, end * shape_.kv_heads * 2 * size_, 0, 1));
            pages.push_back(shape_.kv_type == KvType::kQ8 ? context.put_q8_pages(bench_, end, kSliceBytes)
                                                          : context.put_pages(bench_, end, kSliceBytes));
        }
        for (RowInfo& row : rows) row.pages = pages[row.sequence];
        queries_ = random_floats(random, rows.size() * width(), 0, 2 / std::sqrt(size_));
        gates_ = random_floats(random, 2 * queries_.size(), 0, 1);
    }

    // Some of the rows, planned for a device of this size with room for so many parts.
    std::vector<float> attend(int first, int count, int busy_groups, int parts = kAmpleParts) {
        const AttentionPlanner planner = planner_for(shape_, units_ != nullptr, busy_groups, parts);
        const AttentionPlan plan = planner.plan(std::span(rows).subspan(first, count));
        merged_rows = plan.merges.size();
        Bench bench;
        const Pass pass{.spans = bench.put(plan.spans),
                        .merges = plan.merges.empty() ? 0 : bench.put(plan.merges),
                        .span_count = static_cast<int>(plan.spans.size()),
                        .merge_count = static_cast<int>(plan.merges.size())};
        const AttendParams params{
            .pass = bench.put(std::vector{pass}),
            .queries = bench.put(device_queries()) + sizeof(float) * first * width(),
            .gates = gated() ? bench.put(gates_) + sizeof(float) * 2 * first * width() : 0,
            .target = bench.put(std::vector<float>((count + 1) * width(), 99)),
            .parts = bench.put(std::vector<float>(parts * shape_.heads * (size_ + 4) + 1, std::nanf(""))),
            .heads = shape_.heads,
            .kv_heads = shape_.kv_heads,
            .head_size = size_,
            .first_position = first_position(),
            .slice_bytes = kSliceBytes};
        const std::string_view portable = shape_.kv_type == KvType::kQ8 ? "attend_q8" : "attend";
        // Fewer workgroups than spans or merges, so that they loop.
        std::vector<float> out = bench.run(
            {{units_ != nullptr ? units_->attention_kernel(shape_) : portable, {planner.grid(shape_, 1).x, 3}, params},
             {"attend_merge", {shape_.heads, 2}, params}},
            params.target);
        CHECK(std::all_of(out.end() - width(), out.end(), [](float x) { return x == 99; }));
        out.resize(count * width());
        return out;
    }

    [[nodiscard]] int wrong(const std::vector<float>& out, double bound) const {
        int count = 0;
        for (size_t i = 0; i < rows.size() * shape_.heads; ++i) {
            const RowInfo& row = rows[i / shape_.heads];
            const int kv_head = static_cast<int>(i % shape_.heads) / (shape_.heads / shape_.kv_heads);
            const auto expected =
                contexts_[row.sequence].attend(&queries_[i * size_], kv_head, first_position(), row.position);
            for (int d = 0; d < size_; ++d) {
                const double gate = gated() ? 1 / (1 + std::exp(-gates_[(2 * i + 1) * size_ + d])) : 1;
                count += !(std::abs(out[i * size_ + d] - gate * expected[d]) < bound);
            }
        }
        return count;
    }

    [[nodiscard]] int width() const { return shape_.heads * size_; }

    std::vector<RowInfo> rows;
    size_t merged_rows = 0;  // in the last call

private:
    static constexpr int kSliceBytes = 512;

    [[nodiscard]] bool gated() const { return size_ == 256; }
    [[nodiscard]] int first_position() const { return gated() ? 1 : 0; }

    // As the rope kernel leaves them.
    [[nodiscard]] std::vector<float> device_queries() const {
        std::vector<float> all = queries_;
        for (float& x : all) x *= std::numbers::log2e_v<float>;
        for (size_t first = 0; first < all.size() && units_ != nullptr; first += size_) {
            std::vector<Float16> halves(size_);
            for (int d = 0; d < size_; ++d) {
                const bool swaps = shape_.kv_type == KvType::kQ8 && (d % 4 == 1 || d % 4 == 2);
                halves[d] = to_float16(1024 * queries_[first + (swaps ? d ^ 3 : d)]);
            }
            std::memcpy(&all[first], halves.data(), sizeof(Float16) * size_);
            all[first + size_ / 2] = std::numbers::log2e_v<float> / 1024;
        }
        return all;
    }

    AttentionShape shape_;
    const MatrixUnits* units_;
    int size_;
    Bench bench_;
    std::vector<KeysAndValues> contexts_;
    std::vector<float> queries_;
    std::vector<float> gates_;
};

bool have_same_bits(std::span<const float> a, std::span<const float> b) {
    return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
}

void check_attention(const MatrixUnits* units, double bound) {
    for (const auto& [size, heads, kv_heads, kv_type] : {std::tuple(64, 2, 2, KvType::kF16),
                                                         {128, 6, 2, KvType::kF16},
                                                         {256, 6, 1, KvType::kF16},
                                                         {64, 5, 1, KvType::kQ8},
                                                         {128, 2, 1, KvType::kQ8},
                                                         {256, 2, 1, KvType::kQ8}}) {
        CAPTURE(size, heads);
        // The last two runs cross the end of a segment. From 4,096 on, segments are longer.
        const int deep = size == 64 && kv_type == KvType::kF16 ? 4608 : 512;
        RaggedBatch batch({.heads = heads, .kv_heads = kv_heads, .head_size = size, .kv_type = kv_type}, units,
                          {{130, 131}, {0, 23}, {5, 6}, {249, 262}, {deep - 2, deep + 2}});
        const int count = static_cast<int>(batch.rows.size());
        const std::vector<float> in_turn = batch.attend(0, count, 1);
        CHECK(batch.merged_rows == 0);
        CHECK(batch.wrong(in_turn, bound) == 0);
        CHECK(have_same_bits(batch.attend(0, count, 4096), in_turn));
        CHECK(batch.merged_rows >= 10);
        // With little room for parts, a span keeps its first segments.
        CHECK(have_same_bits(batch.attend(count - 4, 4, 4096, 8), std::span(in_turn).last(4 * batch.width())));
        for (const int row : {7, 30, 33, count - 3, count - 1}) {
            CAPTURE(row);
            CHECK(have_same_bits(batch.attend(row, 1, 4096),
                                 std::span(in_turn).subspan(row * batch.width(), batch.width())));
        }
    }
}

// The share of all the work that the first span has, which is the longest.
double longest_share(const AttentionPlan& plan) {
    const auto pages = [](const Span& span) {
        return std::min(FIRST_PAGE_OF(span.end_segment), (span.position + span.rows - 1) / kPageTokens + 1) -
               FIRST_PAGE_OF(span.first_segment);
    };
    double all = 0;
    for (const Span& span : plan.spans) all += pages(span);
    return pages(plan.spans.front()) / all;
}

}  // namespace

TEST_CASE("portable attention agrees with plain loops, and has the same bits however it is shared out", "[.gpu]") {
    check_attention(nullptr, 0.005);  // pages hold f16
}

TEST_CASE("attention on matrix units agrees with plain loops, and has the same bits however it is shared out",
          "[units][.gpu]") {
    if (gpu_device()->matrix_units() == nullptr) SKIP("the device has no matrix units");
    check_attention(gpu_device()->matrix_units(), 0.005);  // operands are rounded to f16
}

TEST_CASE("a deep context is split in every kind of step, and is read once for a sequence's drafts") {
    const AttentionPlanner planner = planner_for({.heads = 24, .kv_heads = 4, .head_size = 256}, true, 2048, 4096);
    constexpr int kDepth = 32768;
    const AttentionPlan alone = planner.plan(rows_of({{kDepth - 1, kDepth}}));
    CHECK(longest_share(alone) == 1.0 / 16);
    CHECK(planner.plan(rows_of({{kDepth - 8, kDepth}})).spans.size() == alone.spans.size());

    const AttentionPlan beside_prompt = planner.plan(rows_of({{0, 2000}, {kDepth, kDepth + 1}}));
    CHECK(beside_prompt.merges.size() == 1);
    CHECK(longest_share(beside_prompt) < 1.0 / 50);
    for (const int rows : {40, 100, 300}) {
        CAPTURE(rows);
        CHECK(longest_share(planner.plan(rows_of({{kDepth, kDepth + rows}}))) < 1.0 / 50);
    }
    CHECK(planner.plan(rows_of({{kDepth, kDepth + 2048}})).merges.empty());
}

TEST_CASE("every plan of attention covers each row's segments once, within the room for parts") {
    Random random(1);
    for (int round = 0; round < 200; ++round) {
        CAPTURE(round);
        std::vector<std::pair<int, int>> runs(pick(random, 1, 6));
        for (auto& [first, end] : runs) {
            first = pick(random, 0, 1 << pick(random, 0, 20));
            end = first + pick(random, 1, 1 << pick(random, 0, 7));
        }
        const std::vector<RowInfo> rows = rows_of(runs);
        const bool on_units = round % 2 == 0;
        const int room = pick(random, 0, 1 << pick(random, 0, 12));
        const AttentionPlan plan =
            planner_for({.heads = pick(random, 1, 16), .kv_heads = 1, .head_size = 64}, on_units, 2048, room)
                .plan(rows);

        std::vector<std::vector<Span>> by_row(rows.size());
        for (const Span& span : plan.spans) {
            for (int row = 0; row < span.rows; ++row) {
                by_row.at(span.first_row + row).emplace_back(span).first_part += span.first_part < 0 ? 0 : row;
            }
        }
        std::vector<int> parts;
        bool sound = true;
        for (int row = 0; row < std::ssize(rows); ++row) {
            std::ranges::sort(by_row[row], {}, &Span::first_segment);
            const auto merge = std::ranges::find(plan.merges, row, &Merge::row);
            int next = 0;
            for (int i = 0; const Span& span : by_row[row]) {
                const bool whole = merge == plan.merges.end();
                sound &= span.first_segment == std::exchange(next, span.end_segment);
                sound &= span.position + row - span.first_row == rows[row].position;
                sound &= std::ssize(by_row[row]) == (whole ? 1 : merge->parts);
                sound &= span.first_part == (whole ? -1 : merge->first_part + i++ * merge->part_stride);
                if (!whole) parts.push_back(span.first_part);
            }
            const int page = rows[row].position / kPageTokens;
            sound &= on_units ? FIRST_PAGE_OF(next) > page : next == std::min(page + 1, kDealtSegments);
        }
        std::ranges::sort(parts);
        CHECK((sound && std::ranges::adjacent_find(parts) == parts.end() && (parts.empty() || parts.back() < room)));
    }
}

}  // namespace reprise::test
