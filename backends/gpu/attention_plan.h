#pragma once

#include <span>
#include <vector>

#include "backends/gpu/device.h"
#include "backends/gpu/kernels/params.h"
#include "backends/program.h"

namespace reprise::gpu {

struct AttentionPlan {
    std::vector<Span> spans;  // the longest first
    std::vector<Merge> merges;
};

// Shares a pass's attention out among workgroups. Each takes a tile of one sequence's rows. A tile with more than its
// share of the work keeps only its first segments, and leaves each of the others to a workgroup of its own. No bit
// depends on these choices.
class AttentionPlanner {
public:
    // `parts` is how many sums of a row there is room for.
    AttentionPlanner(const Program& program, const DeviceInfo& device, bool has_matrix_units, int parts);

    // For all of the program's attention, or for none.
    [[nodiscard]] bool uses_matrix_units() const { return uses_matrix_units_; }
    // Workgroups loop over any spans beyond it.
    [[nodiscard]] Grid grid(const AttentionShape& shape, int bucket) const;

    [[nodiscard]] AttentionPlan plan(std::span<const RowInfo> rows) const;
    // A context has the segment once it reaches this position.
    [[nodiscard]] int first_position_of(int segment) const {
        return kPagePositions * (uses_matrix_units_ ? FIRST_PAGE_OF(segment) : segment);
    }

private:
    [[nodiscard]] int groups_for_span(const AttentionShape& shape) const;
    [[nodiscard]] std::vector<Span> whole_tiles(std::span<const RowInfo> rows) const;
    [[nodiscard]] int pages_before(const Span& tile, int segment) const;
    [[nodiscard]] int segments_within(const Span& tile, int pages) const;

    bool uses_matrix_units_;
    int parts_;
    int tile_rows_ = kTileQueries;
    int busy_spans_ = 0;  // about how many keep the device busy; 0 if there is no attention
};

}  // namespace reprise::gpu
