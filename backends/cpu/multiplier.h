#pragma once

#include <cstddef>
#include <span>

#include "backends/cpu/packed_matrix.h"
#include "platform/thread_pool.h"

namespace reprise::cpu {

// The rows of an input that meet one expert.
struct RowGroup {
    int expert = 0;
    int first_seat = 0;
    int rows = 0;
};

// Which rows meet which part of a matrix. A dense matrix is one expert.
struct Seating {
    std::span<const RowGroup> groups;
    int experts = 1;
    int seats = 0;
};

// A matrix, and the records of its input.
struct BulkProduct {
    const PackedMatrix* matrix = nullptr;
    std::span<const std::byte> input;
    const float* results = nullptr;  // [panel of an expert][seat][row of the panel]
};

// Does the tiles' work in long steps, on another device. Each result has the very bits that a tile would give, or is
// not finite, and the CPU then works it out again. So no answer depends on what a multiplier takes.
class Multiplier {
public:
    virtual ~Multiplier() = default;

    [[nodiscard]] virtual bool takes(const PackedMatrix& matrix, int step_rows) const = 0;
    // For a matrix, its gate or both. Sets their `results`, which last until the next call.
    virtual void multiply(std::span<BulkProduct> products, const Seating& seating, ThreadPool& threads) = 0;
};

}  // namespace reprise::cpu
