#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/gpu/device.h"
#include "backends/gpu/kernels/params.h"
#include "backends/ops.h"

namespace reprise::gpu {

// Laid out as kernels/weights.inc says.
struct DeviceMatrix {
    Address address = 0;
    int format = 0;
    int rows = 0;
    int cols = 0;

    [[nodiscard]] bool holds_floats() const { return (format & kBitsMask) > 8; }
    [[nodiscard]] bool is_lowbit() const { return format >= kGroupBytes; }
};

// Rows of floats lie this far apart.
constexpr int stride_of(int width) {
    return (width + 3) / 4 * 4;
}

// Matrix units read whole tiles of rounded rows, and from 32 rows on a tile may have 128.
constexpr size_t halves_bytes(int rows, int cols) {
    return size_t{2} * (rows < 32 ? rows : groups_for(rows, 128) * 128) * groups_for(cols, kPaddedCols) * kPaddedCols;
}

// What rows take once they are rounded for any kernel, with their factors.
constexpr size_t rounded_bytes(int rows, int cols) {
    return halves_bytes(rows, cols) + size_t{256} * groups_for(rows, 64);
}

// activation(weights * x), times silu(gate * x) if there is a gate. The two may differ in format.
struct Product {
    DeviceMatrix weights;
    std::optional<DeviceMatrix> gate;
    Address out = 0;  // f32 [row][stride_of(rows of weights)]
    Activation activation = Activation::kNone;
    bool gate_is_in_out = false;  // an earlier phase has left it there

    [[nodiscard]] bool holds_floats() const { return weights.holds_floats() && (!gate || gate->holds_floats()); }
};

// A kernel that takes low-bit formats too, or its twin without the suffix, which is leaner.
constexpr std::string_view lowbit_if(bool lowbit, std::string_view kernel) {
    return lowbit ? kernel : kernel.substr(0, kernel.rfind("_lowbit"));
}

// A job's matrices are those of many experts, and its outputs have a row for each seat. See kernels/experts.h.
struct Routing {
    Address tiles = 0;
    int experts = 0;
    int used = 0;    // by each row
    int bucket = 0;  // of rows

    [[nodiscard]] int seats() const { return bucket * used; }
};

struct MatmulJob {
    Address pass = 0;  // its row_count is at most `bucket`; rows from there to the bucket hold anything
    int bucket = 0;
    Address in = 0;    // f32 [row][cols]
    int cols = 0;      // a multiple of 16
    Address norm = 0;  // the weights of an RMS norm of the input, or 0
    float epsilon = 0;
    std::vector<Product> products;  // one, if routed
    bool accumulate = false;        // never with a gate
    Address scratch = 0;            // of scratch_bytes()
    Address parts = 0;              // room for the sums of products that are split along their columns
    size_t parts_bytes = 0;
    std::optional<Routing> routing;

    // Whether each row is multiplied by itself.
    [[nodiscard]] bool is_alone() const { return (routing ? routing->bucket : bucket) == 1; }

    // Whether any matrix or gate is of floats, or with false is quantised.
    [[nodiscard]] bool has_weights(bool of_floats) const;

    // Whether to multiply each row by itself, which saves a launch but reads up to `spare_bytes` of weights again.
    [[nodiscard]] bool suits_single_rows(size_t spare_bytes) const;

    // The two kinds of weights may each want the input in a form of their own.
    [[nodiscard]] size_t scratch_bytes() const {
        return (has_weights(true) && has_weights(false) ? 2 : 1) * rounded_bytes(bucket, cols);
    }

    // The most tiles of this many rows that there can be.
    [[nodiscard]] int tiles(int tile_rows) const {
        if (!routing) return groups_for(bucket, tile_rows);
        return std::min(routing->seats(), routing->seats() / tile_rows + routing->experts);
    }

    // Where kernels learn which rows they take.
    [[nodiscard]] Address tile_source() const { return routing ? routing->tiles : pass; }

    // As kernels are told of a matrix.
    [[nodiscard]] ProductInfo info(const DeviceMatrix& matrix, Address out, int flags) const {
        return {matrix.address, out, matrix.rows / (routing ? routing->experts : 1),
                matrix.format | flags | (routing ? kRouted : 0)};
    }

    // Kernels take a gate only in its product's format. Any other is a product of its own, in a phase before the rest.
    [[nodiscard]] std::vector<std::vector<Product>> phases() const;
    // Of all its matrices and their gates.
    [[nodiscard]] int weight_rows() const;
    // The flags that say what becomes of a product.
    [[nodiscard]] int flags(const Product& product) const;
    // How much of a matrix is read, if experts are chosen at random.
    [[nodiscard]] size_t bytes_read(const DeviceMatrix& matrix) const;
};

}  // namespace reprise::gpu
