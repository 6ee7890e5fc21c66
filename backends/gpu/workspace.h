#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "backends/gpu/matmul_job.h"
#include "backends/program.h"

namespace reprise::gpu {

// How much one step may hold on a device.
struct StepLimits {
    int rows;
    int tile_rows;  // of logits

    explicit StepLimits(const DeviceInfo& device, int least_rows = 0);

    // Each row may be drafted, and may be an output.
    [[nodiscard]] int samples() const { return 2 * rows; }
    // Sums of part of one row's context, for all heads.
    [[nodiscard]] int attention_parts() const { return std::max(2048, 2 * rows); }
    // Of a recurrence: the rows, and some replayed records. A pass with more takes a slower path.
    [[nodiscard]] int prepared_steps() const { return rows + rows / 8; }
};

// What every ExpertsOp works in, with the names of kernels/experts.h.
struct ExpertBuffers {
    Address seat_pass;
    Address choices;
    Address sources;
    Address up_tiles;
    Address down_tiles;
    Address inner;  // f32 [seat][an expert's width]
    Address results;
};

// The buffers that launches pass data through. Their addresses never change.
class Workspace {
public:
    Workspace(const Program& program, Device& device, StepLimits limits);

    static size_t bytes_for(const Program& program, StepLimits limits);

    [[nodiscard]] Address value(ValueId id, int row = 0) const;
    [[nodiscard]] int width(ValueId id) const { return widths_[id]; }

    [[nodiscard]] Address scratch() const { return at(kScratch); }  // matmuls' inputs, queries or prepared steps
    [[nodiscard]] size_t scratch_bytes() const { return sizes_[kScratch]; }
    [[nodiscard]] Address attention_parts() const { return at(kAttentionParts); }
    [[nodiscard]] Address head_input() const { return at(kHeadInput); }
    [[nodiscard]] Address logits() const { return at(kLogits); }
    // The token of each of the sampler's results, for the next step to be fed from.
    [[nodiscard]] Address sampled(int result) const { return at(kSampled) + sizeof(Token) * result; }
    [[nodiscard]] Address matmul_parts() const { return at(kMatmulParts); }
    [[nodiscard]] size_t matmul_parts_bytes() const { return sizes_[kMatmulParts]; }
    [[nodiscard]] ExpertBuffers experts() const;

private:
    enum Area : uint8_t {
        kScratch,
        kAttentionParts,
        kHeadInput,
        kLogits,
        kSampled,
        kMatmulParts,
        kSeatPass,
        kChoices,
        kSources,
        kUpTiles,
        kDownTiles,
        kInner,
        kResults,
        kFirstValue,
    };

    static std::vector<size_t> sizes_for(const Program& program, StepLimits limits);
    [[nodiscard]] Address at(Area area) const { return regions_[area].address(); }

    std::vector<int> widths_;
    std::vector<size_t> sizes_;
    std::vector<std::unique_ptr<Memory>> memory_;
    std::vector<Region> regions_;
};

}  // namespace reprise::gpu
