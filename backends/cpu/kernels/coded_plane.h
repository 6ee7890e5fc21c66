#pragma once

#include <cstddef>

#include "backends/backend.h"
#include "backends/cpu/workers.h"

namespace reprise::cpu {

// Where the codes of a q8 or q16 plane lie. They are a matrix whose columns are summed over their terms, and are
// followed by a scale for every token. Their order is [strip of columns][pair of terms][column][2], so a tile reads on
// and on.
struct CodedPlane {
    static constexpr int kStripCols = kVectorFloats;

    int terms;
    int cols;

    static CodedPlane of_keys(int head_size) { return {head_size, kPageTokens}; }
    static CodedPlane of_values(int head_size) { return {kPageTokens, head_size}; }

    [[nodiscard]] size_t index(size_t term, size_t col) const {
        return (col / kStripCols * terms + term / 2 * 2) * kStripCols + col % kStripCols * 2 + term % 2;
    }
};

}  // namespace reprise::cpu
