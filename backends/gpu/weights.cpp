#include "backends/gpu/weights.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/gpu/allocation.h"
#include "backends/gpu/planes.h"
#include "backends/weights/quant_layout.h"
#include "platform/thread_pool.h"

namespace reprise::gpu {
namespace {

// Matrices are repacked in batches of rows that fill a pinned buffer, and threads share a batch in pieces.
constexpr size_t kBatchBytes = size_t{32} << 20;
constexpr size_t kPieceBytes = size_t{512} << 10;

DeviceMatrix layout_for(const Matrix& source) {
    return {.format = format_of(source.type), .rows = source.rows, .cols = source.cols};
}

void repack(const Matrix& source, int first, int rows, const PlaneStarts& planes, std::vector<std::byte>& buffer) {
    const size_t bytes = rows * row_bytes(source.type, source.cols);
    if (!is_quantized(source.type)) return source.read_rows(first, {planes[0], bytes});
    buffer.resize(bytes);
    source.read_rows(first, buffer);
    repack_blocks(source.type, buffer, planes);
}

void upload(const Matrix& source, Region target, Device& device, const Memory& pinned, ThreadPool& threads) {
    if (!source.read_rows) return;  // only its shape matters, to one who counts launches
    const std::vector<std::byte> tables = tables_of(source.type);
    std::ranges::copy(tables, pinned.host);
    if (!tables.empty()) device.copy({&pinned}, target, tables.size());
    target.offset += tables.size();

    const PlaneBytes planes = plane_bytes(format_of(source.type), source.cols);
    PlaneBytes before{};
    std::exclusive_scan(planes.begin(), planes.end(), before.begin(), size_t{0});
    const size_t row_size = before.back() + planes.back();
    const int batch_rows = static_cast<int>(kBatchBytes / row_size);
    const int piece_rows = static_cast<int>(kPieceBytes / row_size + 1);
    std::vector<std::vector<std::byte>> buffers(threads.threads());
    for (int first = 0; first < source.rows; first += batch_rows) {
        const int rows = std::min(batch_rows, source.rows - first);
        threads.for_each(groups_for(rows, piece_rows), [&](int piece, int thread) {
            const int row = piece * piece_rows;
            PlaneStarts starts{};
            for (size_t i = 0; i < planes.size(); ++i) starts[i] = pinned.host + before[i] * rows + planes[i] * row;
            repack(source, first + row, std::min(piece_rows, rows - row), starts, buffers[thread]);
        });
        for (size_t i = 0; i < planes.size(); ++i) {
            if (planes[i] == 0) continue;
            device.copy({&pinned, before[i] * rows},
                        {target.memory, target.offset + before[i] * source.rows + planes[i] * first}, planes[i] * rows);
        }
    }
}

// Kernels load vectors 16 bytes at a time.
size_t padded_floats(std::span<const float> vector) {
    return (vector.size() + 3) / 4 * 4;
}

// Of each matrix, and then of each op's vectors.
std::vector<size_t> sizes_of(const Program& program) {
    std::vector<size_t> sizes(program.matrices.size());
    std::ranges::transform(program.matrices, sizes.begin(), [](const Matrix& m) { return bytes_of(layout_for(m)); });
    for_each_op(program, [&](const Op& op) {
        size_t& bytes = sizes.emplace_back();
        for (const auto vector : describe(op, program).vectors) bytes += sizeof(float) * padded_floats(vector);
    });
    return sizes;
}

}  // namespace

size_t bytes_of(const DeviceMatrix& matrix) {
    const PlaneBytes planes = plane_bytes(matrix.format, matrix.cols);
    return tables_bytes(matrix.format) + matrix.rows * std::reduce(planes.begin(), planes.end());
}

size_t Weights::bytes_for(const Program& program) {
    return total_bytes(sizes_of(program));
}

Weights::Weights(const Program& program, Device& device, int threads, std::optional<MatrixId> pinned) {
    std::vector<size_t> sizes = sizes_of(program);
    const size_t pinned_bytes = pinned ? aligned(std::exchange(sizes[*pinned], 0)) : 0;
    std::vector<Region> regions = allocate_pieces(device, sizes, memory_);
    if (pinned) regions[*pinned] = {memory_.emplace_back(device.allocate(pinned_bytes, Place::kHost)).get()};
    auto region = regions.begin();
    const auto batch = device.allocate(kBatchBytes, Place::kHost);
    ThreadPool pool(threads);
    for (const Matrix& source : program.matrices) {
        matrices_.emplace_back(layout_for(source)).address = region->address();
        upload(source, *region++, device, *batch, pool);
    }
    const Staging staging(device);
    for_each_op(program, [&](const Op& op) {
        std::vector<float> joined;
        for (const std::span<const float> vector : describe(op, program).vectors) {
            vectors_[vector.data()] = region->address() + sizeof(float) * joined.size();
            joined.insert(joined.end(), vector.begin(), vector.end());
            joined.resize(joined.size() - vector.size() + padded_floats(vector));
        }
        staging.upload(std::as_bytes(std::span(joined)), *region++);
    });
}

}  // namespace reprise::gpu
