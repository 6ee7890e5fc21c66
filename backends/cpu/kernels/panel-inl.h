// One panel of a matrix against any number of input rows.
#if defined(REPRISE_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_PANEL_INL_H
#undef REPRISE_PANEL_INL_H
#else
#define REPRISE_PANEL_INL_H
#endif

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/activations-inl.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/multiplier.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline constexpr int kPrefetchBytes = 6144;

// A matrix with its kernels and its converted input.
struct Operand {
    const PackedMatrix* matrix = nullptr;
    const TileKernels* kernels = nullptr;
    const Activations* input = nullptr;
    // Set once a multiplier has taken the product.
    const float* results = nullptr;
    int expert_panels = 0;
    int seats = 0;
};

// Returns whether the workers' multiplier took either of a matrix and its gate.
inline bool offer(std::initializer_list<Operand*> operands, const Seating& seating, int step_rows, Workers& workers) {
    if (workers.multiplier == nullptr) return false;
    std::array<Operand*, 2> taken{};
    std::array<BulkProduct, 2> products;
    size_t count = 0;
    for (Operand* operand : operands) {
        if (operand->matrix == nullptr || !workers.multiplier->takes(*operand->matrix, step_rows)) continue;
        const Activations& input = *operand->input;
        products.at(count) = {operand->matrix, std::as_bytes(std::span(input.record(0, 0), input.bytes()))};
        taken[count++] = operand;
    }
    if (count == 0) return false;
    workers.multiplier->multiply({products.data(), count}, seating, workers);
    for (size_t i = 0; i < count; ++i) {
        taken[i]->results = products[i].results;
        taken[i]->expert_panels = taken[i]->matrix->panels() / seating.experts;
        taken[i]->seats = seating.seats;
    }
    return true;
}

// One input, converted once for each format that its weights need.
class ConvertedInput {
public:
    Operand operand(const PackedMatrix* matrix, int rows, Scratch& scratch) {
        if (matrix == nullptr) return {};
        const TileKernels& kernels = tile_kernels(matrix->type);
        const Activations* input =
            std::ranges::find(formats_.data(), formats_.data() + count_, kernels.format, &Activations::format);
        if (input == formats_.data() + count_) formats_[count_++] = {kernels.format, rows, matrix->cols, scratch};
        return {matrix, &kernels, input};
    }

    void store_row(int row, const float* x, const RmsNorm* norm, Scratch scratch) const {
        if (norm != nullptr) {
            auto* normed = scratch.take<float>(norm->weight.size());
            rms_norm(*norm, x, normed);
            x = normed;
        }
        for (int i = 0; i < count_; ++i) formats_[i].store_row(row, x);
    }

    void copy_row(int from, int to) const {
        for (int i = 0; i < count_; ++i) formats_[i].copy_row(from, to);
    }

private:
    std::array<Activations, size_t{2} * kMaxProducts> formats_;
    int count_ = 0;
};

struct PanelRows {
    int panel = 0;
    int first_row = 0;  // of the input
    int rows = 0;
};

// Leaves the panel's outputs in sums[row][kPanelRows]. Around each tile's last piece it calls before(row, count) and
// after(row, count), so that the tile's arithmetic hides the cache misses of storing it.
template <class Before, class After>
HWY_INLINE void sum_panel(const Operand& operand, PanelRows part, float* sums, float* staging, const Before& before,
                          const After& after) {
    const auto [panel, first_row, rows] = part;
    const PackedMatrix& matrix = *operand.matrix;
    const TileKernels& kernels = *operand.kernels;
    const bool alone = rows <= kernels.rows;
    const int staged_tiles = kernels.stage != nullptr && rows >= kernels.staging_rows
                                 ? (rows + (kernels.pads_staged ? kernels.staged_rows - 1 : 0)) / kernels.staged_rows
                                 : 0;
    const int piece_cols = alone ? matrix.cols : kernels.piece_cols;
    const size_t piece_bytes = matrix.panel_bytes * piece_cols / matrix.cols;
    // Staged tiles each prefetch their share of the next piece, so that memory is read at an even pace.
    const auto share =
        static_cast<int>(round_up(piece_bytes * kRecordCols / piece_cols / std::max(staged_tiles, 1) + 1, kLineBytes));
    const uint8_t* weights = matrix.panel(panel);
    for (int col = 0; col < matrix.cols; col += piece_cols, weights += piece_bytes) {
        const int cols = std::min(piece_cols, matrix.cols - col);
        const bool last = col + cols == matrix.cols;
        const uint8_t* upcoming = alone  ? weights + kPrefetchBytes
                                  : last ? matrix.panel(panel + 1)
                                         : weights + piece_bytes;
        if (staged_tiles > 0) kernels.stage(weights, cols, staging);
        for (int row = 0, index = 0, count = 0; row < rows; row += count, ++index) {
            const bool staged = index < staged_tiles;
            count = staged ? std::min(kernels.staged_rows, rows - row) : next_tile_rows(rows - row, kernels.rows);
            const Tile tile{staged ? reinterpret_cast<const uint8_t*>(staging) : weights,
                            upcoming + (staged ? index * share * (piece_cols / kRecordCols) : 0),
                            share,
                            operand.input->record(first_row + row, col),
                            operand.input->stride(),
                            cols,
                            sums + row * kPanelRows};
            if (col == 0) {
                for (int i = 0; i < 2 * count; ++i) hn::Store(hn::Zero(df), df, tile.sums + i * kLanes);
            }
            if (last) before(row, count);
            (staged ? kernels.staged : kernels.packed[count - 1])(tile);
            if (last) after(row, count);
        }
    }
}

// Copies a tile of a multiplier's results, and returns whether all are finite.
HWY_INLINE bool copy_finite(const float* from, float* to, int rows) {
    Floats zeros = hn::Zero(df);
    for (int i = 0; i < rows * kPanelRows; i += kLanes) {
        const Floats x = hn::Load(df, from + i);
        zeros = hn::Add(zeros, hn::Sub(x, x));
        hn::Store(x, df, to + i);
    }
    return hn::AllFalse(df, hn::IsNaN(zeros));
}

// As sum_panel(), from a multiplier's results if there are any.
template <class Before, class After>
HWY_INLINE void find_sums(const Operand& operand, PanelRows part, float* sums, float* staging, const Before& before,
                          const After& after) {
    if (operand.results == nullptr) return sum_panel(operand, part, sums, staging, before, after);
    const auto nothing = [](int, int) {};
    const size_t first = size_t{1} * (part.panel % operand.expert_panels) * operand.seats + part.first_row;
    for (int row = 0; row < part.rows; row += kMostTileRows) {
        const PanelRows tile{part.panel, part.first_row + row, std::min(kMostTileRows, part.rows - row)};
        before(row, tile.rows);
        if (!copy_finite(operand.results + (first + row) * kPanelRows, sums + row * kPanelRows, tile.rows)) {
            sum_panel(operand, tile, sums + row * kPanelRows, staging, nothing, nothing);
        }
        after(row, tile.rows);
    }
}

// Computes weights * x, times silu(gate * x) if the gate has a matrix. A row's outputs belong at target(row), and
// store(row, values, address) puts each vector of them there.
template <class Target, class Store>
HWY_INLINE void multiply_panel(const Operand& weights, const Operand& gate, PanelRows part, Scratch scratch,
                               const Target& target, const Store& store) {
    auto* staging = scratch.take<float>(size_t{kMostPieceCols} * kPanelRows * kMostStagedBytes / sizeof(float));
    auto* sums = scratch.take<float>((part.rows + size_t{kMostTileRows}) * kPanelRows);
    auto* gates = scratch.take<float>((part.rows + size_t{kMostTileRows}) * kPanelRows);
    const bool gated = gate.matrix != nullptr;
    const auto nothing = [](int, int) {};
    if (gated) find_sums(gate, part, gates, staging, nothing, nothing);

    const auto prefetch = [&](int first, int count) HWY_ATTR {
        for (int row = first; row < first + count; ++row) prefetch_bytes(target(row), kPanelRows * sizeof(float));
    };
    const auto finish = [&](int first, int count) HWY_ATTR {
        for (int row = first; row < first + count; ++row) {
            float* to = target(row);
            REPRISE_UNROLL
            for (int i = 0; i < kPanelRows; i += kLanes) {
                const Floats sum = hn::Load(df, sums + row * kPanelRows + i);
                store(row, gated ? hn::Mul(sum, silu(hn::Load(df, gates + row * kPanelRows + i))) : sum, to + i);
            }
        }
    };
    find_sums(weights, part, sums, staging, prefetch, finish);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
