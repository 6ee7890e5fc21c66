#include "backends/cpu/weights.h"

#include <algorithm>

#include "backends/cpu/kernels/matmul.h"

namespace reprise::cpu {
namespace {

// Rows are read about this many bytes at a time, so that loading never holds a second copy of a matrix.
constexpr size_t kPieceBytes = size_t{512} << 10;

struct Piece {
    size_t matrix;
    int first_row;
    int rows;
};

}  // namespace

size_t Weights::bytes_for(std::span<const Matrix> sources) {
    size_t bytes = 0;
    for (const Matrix& source : sources) bytes += PackedMatrix(source, panel_rows()).bytes();
    return bytes;
}

Weights::Weights(std::span<const Matrix> sources, ThreadPool& threads) : memory_(bytes_for(sources), PageSize::kHuge) {
    memory_.spread_over_nodes();
    std::vector<Piece> pieces;
    size_t used = 0;
    for (const Matrix& source : sources) {
        PackedMatrix& matrix = matrices_.emplace_back(source, panel_rows());
        matrix.data = memory_.at<uint8_t>(used);
        used += matrix.bytes();
        const int step = static_cast<int>(kPieceBytes / matrix.panel_bytes + 1) * matrix.panel_rows;
        for (int row = 0; row < matrix.rows; row += step) {
            pieces.push_back({matrices_.size() - 1, row, std::min(step, matrix.rows - row)});
        }
    }
    std::vector<std::vector<std::byte>> buffers(threads.threads());
    threads.for_each(static_cast<int>(pieces.size()), [&](int task, int thread) {
        const Piece& piece = pieces[task];
        const Matrix& source = sources[piece.matrix];
        buffers[thread].resize(piece.rows * row_bytes(source.type, source.cols));
        source.read_rows(piece.first_row, buffers[thread]);
        matrices_[piece.matrix].pack_rows(piece.first_row, buffers[thread]);
    });
}

}  // namespace reprise::cpu
