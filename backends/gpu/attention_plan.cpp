#include "backends/gpu/attention_plan.h"

#include <algorithm>
#include <functional>

#include "backends/gpu/matrix_units.h"

namespace reprise::gpu {
namespace {

// A multiprocessor runs this many times fewer workgroups on matrix units than of the portable kernel.
constexpr int kTileGroupWeight = 8;

int pages_of(const Span& tile) {
    return (tile.position + tile.rows - 1) / kPagePositions + 1;
}

}  // namespace

AttentionPlanner::AttentionPlanner(const Program& program, const DeviceInfo& device, bool has_matrix_units, int parts)
    : uses_matrix_units_(has_matrix_units), parts_(parts) {
    std::vector<const AttentionShape*> shapes;
    for_each_op(program, [&](const Op& op) {
        if (const auto* attend = std::get_if<AttendOp>(&op)) shapes.push_back(&attend->shape);
    });
    for (const AttentionShape* shape : shapes) uses_matrix_units_ &= MatrixUnits::takes(*shape);
    for (const AttentionShape* shape : shapes) {
        tile_rows_ = uses_matrix_units_ ? std::min(tile_rows_, kTileQueries / (shape->heads / shape->kv_heads)) : 1;
        const int weight = groups_for_span(*shape) * (uses_matrix_units_ ? kTileGroupWeight : 1);
        busy_spans_ = std::max(busy_spans_, groups_for(device.busy_groups, weight));
    }
}

int AttentionPlanner::groups_for_span(const AttentionShape& shape) const {
    return shape.kv_heads * (uses_matrix_units_ ? 1 : groups_for(shape.heads / shape.kv_heads, kAttendHeads));
}

Grid AttentionPlanner::grid(const AttentionShape& shape, int bucket) const {
    constexpr int kUsualSequences = 128;
    const int tiles = std::min(bucket, bucket / tile_rows_ + kUsualSequences);
    return {groups_for_span(shape), std::min(tiles + busy_spans_, tiles * kDealtSegments)};
}

std::vector<Span> AttentionPlanner::whole_tiles(std::span<const RowInfo> rows) const {
    std::vector<Span> tiles;
    for (int i = 0; i < std::ssize(rows); ++i) {
        if (i == 0 || rows[i].sequence != rows[i - 1].sequence || tiles.back().rows == tile_rows_) {
            tiles.push_back({.pages = rows[i].pages, .position = rows[i].position, .first_row = i, .first_part = -1});
        }
        ++tiles.back().rows;
    }
    for (Span& tile : tiles) tile.end_segment = 1 + segments_within(tile, pages_of(tile) - 1);
    return tiles;
}

// How many pages a tile's first segments have.
int AttentionPlanner::pages_before(const Span& tile, int segment) const {
    const int pages = pages_of(tile);
    if (uses_matrix_units_) return std::min(pages, FIRST_PAGE_OF(segment));
    return pages / kDealtSegments * segment + std::min(pages % kDealtSegments, segment);
}

// How many of a tile's first segments fit in so many pages, which must be fewer than it has.
int AttentionPlanner::segments_within(const Span& tile, int pages) const {
    int count = 0;
    while (pages_before(tile, count + 1) <= pages) ++count;
    return count;
}

AttentionPlan AttentionPlanner::plan(std::span<const RowInfo> rows) const {
    if (busy_spans_ == 0) return {};
    const std::vector<Span> tiles = whole_tiles(rows);
    int64_t all_pages = 0;
    for (const Span& tile : tiles) all_pages += pages_of(tile);
    int share = groups_for(all_pages, busy_spans_);
    // A tile that is a little over its share is not worth its parts.
    const auto kept = [&](const Span& tile) {
        return 4 * pages_of(tile) <= 5 * share ? tile.end_segment : std::max(1, segments_within(tile, share));
    };
    const auto parts_of = [&](const Span& tile) {
        const int left = tile.end_segment - kept(tile);
        return left == 0 ? 0 : 1 + left;
    };
    const auto all_parts = [&] {
        int count = 0;
        for (const Span& tile : tiles) count += tile.rows * parts_of(tile);
        return count;
    };
    while (all_parts() > parts_) share += groups_for(share, 4);

    AttentionPlan plan;
    int next_part = 0;
    for (const Span& tile : tiles) {
        const int parts = parts_of(tile);
        if (parts == 0) plan.spans.push_back(tile);
        for (int row = 0; row < tile.rows && parts > 0; ++row) {
            plan.merges.push_back({tile.first_row + row, tile.position + row, next_part + row, tile.rows, parts});
        }
        for (int part = 0; part < parts; ++part) {
            Span& span = plan.spans.emplace_back(tile);
            span.end_segment = tile.end_segment - parts + 1 + part;
            span.first_segment = part == 0 ? 0 : span.end_segment - 1;
            span.first_part = next_part;
            next_part += tile.rows;
        }
    }
    std::ranges::stable_sort(plan.spans, std::greater(), [&](const Span& span) {
        return pages_before(span, span.end_segment) - pages_before(span, span.first_segment);
    });
    return plan;
}

}  // namespace reprise::gpu
