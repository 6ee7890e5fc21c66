#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/matrix_units.h"
#include "backends/ops.h"

namespace reprise::gpu {

// Up to this many rows, attention spreads each row's context over workgroups.
inline constexpr int kMaxSplitRows = 32;

// How much one step may hold on a device.
struct StepLimits {
    int rows;
    int tile_rows;  // of logits

    explicit StepLimits(const DeviceInfo& device);

    // Each row may be drafted, and may be an output.
    [[nodiscard]] int results() const { return 2 * rows; }
};

// The buffers that launches pass data through. Their addresses never change.
class Workspace {
public:
    Workspace(const Program& program, Device& device);

    static size_t bytes_for(const Program& program, const DeviceInfo& device);

    [[nodiscard]] Address value(ValueId id, int row = 0) const;
    [[nodiscard]] int width(ValueId id) const { return widths_[id]; }

    [[nodiscard]] Address scratch() const { return regions_[0].address(); }  // a matmul's input, or queries
    [[nodiscard]] Address attention_parts() const { return regions_[1].address(); }
    [[nodiscard]] Address head_input() const { return regions_[2].address(); }
    [[nodiscard]] Address logits() const { return regions_[3].address(); }
    // The token of each result of two steps.
    [[nodiscard]] Address sampled(int result) const { return regions_[4].address() + sizeof(Token) * result; }

private:
    std::vector<int> widths_;
    std::vector<std::unique_ptr<Memory>> memory_;
    std::vector<Region> regions_;
};

}  // namespace reprise::gpu
