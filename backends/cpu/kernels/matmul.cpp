#include "backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

// Several tiles take a panel in pieces of this many columns, which stay in the first-level cache.
constexpr int kPieceCols = 512;
// From this many whole tiles on, unpacking a piece once is cheaper than unpacking it in each.
constexpr int kStagingTiles = kHasVnni ? 3 : 2;
constexpr int kPrefetchBytes = 6144;

// The code for one weight type.
struct TileKernels {
    std::array<void (*)(const Tile&), kTileRows> packed{};  // by rows - 1
    void (*staged)(const Tile&) = nullptr;
    void (*stage)(const uint8_t* weights, int cols, float* out) = nullptr;
};

// To spare build time, 5 and 7 rows take the next tile up, whose last row is never read.
constexpr int built_rows(int rows) {
    return rows > 4 ? rows + rows % 2 : rows;
}

template <WeightType kType, int... kRow>
constexpr TileKernels make_kernels(std::integer_sequence<int, kRow...> /*rows*/) {
    if constexpr (is_quantized(kType)) {
        return {{quantized_tile<kType, PackedBlock, built_rows(kRow + 1)>...},
                quantized_tile<kType, StagedBlock, kTileRows>,
                StagedBlock<layout_of(kType)>::stage};
    } else {
        return {{float_tile<FloatOf<kType>, built_rows(kRow + 1)>...}};
    }
}

// A matrix with its kernels and its converted input.
struct Operand {
    const PackedMatrix* matrix = nullptr;
    const TileKernels* kernels = nullptr;
    const Activations* input = nullptr;
};

// Converts a matmul's input once for each format that its weights need.
class Inputs {
public:
    Inputs(const Matmul& job, Workers& workers) : job_(job), workers_(workers), scratch_(workers.shared_scratch()) {}

    Operand operand(const PackedMatrix* matrix) {
        if (matrix == nullptr) return {};
        Operand operand{matrix};
        ActivationFormat format;
        with_weight_type(matrix->type, [&]<WeightType kType>() {
            static constexpr TileKernels kKernels = make_kernels<kType>(std::make_integer_sequence<int, kTileRows>());
            static constexpr ActivationFormat kFormat = activation_format(kType);
            operand.kernels = &kKernels;
            format = kFormat;
        });
        operand.input = std::ranges::find(inputs_.data(), inputs_.data() + count_, format, &Activations::format);
        if (operand.input == inputs_.data() + count_) inputs_[count_++] = {format, job_.rows, matrix->cols, scratch_};
        return operand;
    }

    void convert() const {
        workers_.for_each((job_.rows + kTileRows - 1) / kTileRows, [&](int tile, int thread) HWY_ATTR {
            auto* normed = workers_.scratch(thread).take<float>(inputs_[0].cols);
            for (int row = tile * kTileRows; row < std::min(job_.rows, (tile + 1) * kTileRows); ++row) {
                if (job_.norm != nullptr) rms_norm(*job_.norm, job_.in[row], normed);
                for (int i = 0; i < count_; ++i)
                    inputs_[i].store_row(row, job_.norm != nullptr ? normed : job_.in[row]);
            }
        });
    }

private:
    const Matmul& job_;
    Workers& workers_;
    Scratch scratch_;
    std::array<Activations, size_t{2} * kMaxProducts> inputs_;
    int count_ = 0;
};

// Leaves the panel's outputs in sums[row][kPanelRows]. Around each tile's last piece it calls before(row, count) and
// after(row, count), so that the tile's arithmetic hides the cache misses of storing it.
template <class Before, class After>
HWY_INLINE void multiply_panel(const Operand& operand, int panel, int rows, float* sums, float* staging,
                               const Before& before, const After& after) {
    const PackedMatrix& matrix = *operand.matrix;
    const bool staged = operand.kernels->stage != nullptr && rows >= kStagingTiles * kTileRows;
    const int piece_cols = rows <= kTileRows ? matrix.cols : kPieceCols;
    const size_t piece_bytes = matrix.panel_bytes * piece_cols / matrix.cols;
    const uint8_t* weights = matrix.panel(panel);
    for (int col = 0; col < matrix.cols; col += piece_cols, weights += piece_bytes) {
        const int cols = std::min(piece_cols, matrix.cols - col);
        const bool last = col + cols == matrix.cols;
        const uint8_t* upcoming = rows <= kTileRows ? weights + kPrefetchBytes
                                  : last            ? matrix.panel(panel + 1)
                                                    : weights + piece_bytes;
        if (staged) operand.kernels->stage(weights, cols, staging);
        for (int row = 0; row < rows; row += kTileRows) {
            const int count = std::min(kTileRows, rows - row);
            Tile tile{weights,       upcoming,
                      operand.input, operand.input->index(row / kTileRows, col),
                      cols,          sums + row * kPanelRows};
            if (col == 0) {
                for (int i = 0; i < 2 * count; ++i) hn::Store(hn::Zero(df), df, tile.sums + i * kLanes);
            }
            if (last) before(row, count);
            if (staged && count == kTileRows) {
                tile.weights = reinterpret_cast<const uint8_t*>(staging);
                operand.kernels->staged(tile);
            } else {
                operand.kernels->packed[count - 1](tile);
            }
            if (last) after(row, count);
        }
    }
}

struct Task {
    Operand weights;
    Operand gate;
    const Product* product = nullptr;
    int panels = 0;
};

void run_panel(const Matmul& job, const Task& task, int panel, Scratch scratch) {
    auto* staging = scratch.take<float>(size_t{kPieceCols} * kPanelRows / 2);
    auto* sums = scratch.take<float>(round_up(job.rows, kTileRows) * kPanelRows);
    auto* gates = scratch.take<float>(round_up(job.rows, kTileRows) * kPanelRows);
    const bool gated = task.gate.matrix != nullptr;
    const auto nothing = [](int, int) {};
    if (gated) multiply_panel(task.gate, panel, job.rows, gates, staging, nothing, nothing);

    const Rows out{task.product->out.data + panel * kPanelRows, task.product->out.stride};
    const auto prefetch = [&](int first, int count) HWY_ATTR {
        for (int row = first; row < first + count; ++row) prefetch_bytes(out[row], kPanelRows * sizeof(float));
    };
    const auto store = [&](int first, int count) HWY_ATTR {
        for (int i = 2 * first; i < 2 * (first + count); ++i) {
            float* to = out[i / 2] + i % 2 * kLanes;
            Floats value = hn::Load(df, sums + i * kLanes);
            if (gated) value = hn::Mul(value, silu(hn::Load(df, gates + i * kLanes)));
            hn::Store(job.accumulate ? hn::Add(value, hn::Load(df, to)) : value, df, to);
        }
    };
    multiply_panel(task.weights, panel, job.rows, sums, staging, prefetch, store);
}

}  // namespace

int target_panel_rows() {
    return kPanelRows;
}

void target_matmul(const Matmul& job, Workers& workers) {
    Inputs inputs(job, workers);
    std::array<Task, kMaxProducts> tasks;
    int panels = 0;
    for (size_t i = 0; i < job.products.size(); ++i) {
        const Product& product = job.products[i];
        tasks[i] = {inputs.operand(product.weights), inputs.operand(product.gate), &product,
                    product.panels.empty() ? product.weights->panels() : static_cast<int>(product.panels.size())};
        panels += tasks[i].panels;
    }
    inputs.convert();
    workers.for_each(panels, [&](int index, int thread) HWY_ATTR {
        const Task* task = tasks.data();
        for (; index >= task->panels; ++task) index -= task->panels;
        const std::span<const int> chosen = task->product->panels;
        run_panel(job, *task, chosen.empty() ? index : chosen[index], workers.scratch(thread));
    });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {

HWY_EXPORT(target_panel_rows);
HWY_EXPORT(target_matmul);

int panel_rows() {
    return HWY_DYNAMIC_DISPATCH(target_panel_rows)();
}

ScratchBytes matmul_scratch(int max_rows, int max_cols) {
    const size_t rows = round_up(max_rows, kVectorFloats);
    const size_t panel_floats = (HWY_NAMESPACE::kPieceCols / 2 + 2 * rows) * 2 * kVectorFloats;
    // One input as floats, and the others at under two bytes a value.
    return {std::max<size_t>(panel_floats, max_cols) * sizeof(float), rows * max_cols * (4 + 2 * 2 * kMaxProducts)};
}

void matmul(const Matmul& job, Workers& workers) {
    HWY_DYNAMIC_DISPATCH(target_matmul)(job, workers);
}

}  // namespace reprise::cpu
#endif
