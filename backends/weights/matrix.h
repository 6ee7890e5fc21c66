#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "backends/weights/type.h"

namespace reprise {

// A row-major [rows, cols] weight matrix that a backend reads piece by piece into its own layout.
struct Matrix {
    std::string name;
    WeightType type = WeightType::kF32;
    int rows = 0;
    int cols = 0;
    // Fills `out` with whole rows from `first` on, and keeps none of them in memory. Safe to call from many threads.
    std::function<void(int first, std::span<std::byte> out)> read_rows;

    [[nodiscard]] size_t bytes() const { return rows * row_bytes(type, cols); }
};

}  // namespace reprise
