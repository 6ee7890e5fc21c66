#include "backends/split/streamer.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "backends/cpu/kernels/matmul.h"
#include "backends/gpu/allocation.h"
#include "backends/split/streamed_type.h"

namespace reprise::split {
namespace {

using gpu::kStreamedTile;

size_t result_bytes(const cpu::PackedMatrix& matrix, int experts, int seats) {
    return gpu::aligned(sizeof(float) * (matrix.panels() / experts) * matrix.panel_rows * seats);
}

}  // namespace

size_t input_row_bytes(const cpu::PackedMatrix& matrix) {
    return cpu::tile_traits(matrix.type).input.row_bytes(matrix.cols);
}

void StreamSizes::cover(std::span<const cpu::PackedMatrix> matrices, int experts, int rows, int seats) {
    size_t input_bytes = 0;
    size_t all_results = 0;
    for (const cpu::PackedMatrix& matrix : matrices) {
        const size_t strip = kStreamedTile / matrix.panel_rows * matrix.panel_bytes;
        const size_t strip_tiles = gpu::groups_for(rows, kStreamedTile) * sizeof(gpu::StreamedTile);
        const size_t wanted = std::max(strip, std::min(matrix.bytes(), gpu::Staging::kBytes));
        chunk = std::max(chunk, gpu::aligned(gpu::kChunkPanelsAt + wanted + strip_tiles));
        all_results += result_bytes(matrix, experts, seats);
        if (&matrix != matrices.data() && matrix.type == matrices[0].type) continue;
        input_bytes += gpu::aligned(seats * input_row_bytes(matrix));
    }
    inputs = std::max(inputs, input_bytes);
    results = std::max(results, all_results);
}

Streamer::Streamer(std::shared_ptr<gpu::Device> device, gpu::SubmitQueue& queue, const StreamSizes& sizes)
    : device_(std::move(device)),
      uplink_(*device_, queue, sizes.chunk),
      inputs_(device_->allocate(sizes.inputs, gpu::Place::kDevice)),
      results_(device_->allocate(sizes.results, gpu::Place::kHost)) {
    for (auto& chunk : chunks_) chunk = device_->allocate(sizes.chunk, gpu::Place::kDevice);
}

void Streamer::set_kernel(WeightType type, std::string_view kernel) {
    TypeKernel& own = kernels_[type];
    own.head = chunk_head(type);
    gpu::StreamedParams params = streamed_params(type);
    for (size_t slot = 0; slot < chunks_.size(); ++slot) {
        params.chunk = chunks_[slot]->address;
        own.launches[slot] = device_->record(std::array{gpu::Launch(kernel, gpu::Grid{device().busy_groups}, params)});
    }
}

bool Streamer::takes(const cpu::PackedMatrix& matrix, int step_rows) const {
    const auto found = least_rows_.find(&matrix);
    return found != least_rows_.end() && step_rows >= found->second;
}

void Streamer::multiply(std::span<cpu::BulkProduct> products, const cpu::Seating& seating, ThreadPool& threads) {
    try {
        send_all(products, seating, threads);
        uplink_.finish(threads);
    } catch (...) {
        tiles_.clear();
        uplink_.abandon();
        throw;
    }
    if (after_next_) std::exchange(after_next_, nullptr)();
}

void Streamer::send_all(std::span<cpu::BulkProduct> products, const cpu::Seating& seating, ThreadPool& threads) {
    const std::byte* sent = nullptr;
    size_t input_at = 0;
    size_t inputs_end = 0;
    size_t results_end = 0;
    for (cpu::BulkProduct& product : products) {
        const cpu::PackedMatrix& matrix = *product.matrix;
        const size_t results_at = results_end;
        results_end += result_bytes(matrix, seating.experts, seating.seats);
        if (results_end > results_->bytes) throw std::logic_error("a streamed product has too many results");
        product.results = reinterpret_cast<const float*>(results_->host + results_at);
        if (std::exchange(sent, product.input.data()) != product.input.data()) {
            input_at = inputs_end;
            inputs_end += gpu::aligned(product.input.size());
            if (inputs_end > inputs_->bytes) throw std::logic_error("a streamed product has too many inputs");
            send_input(product.input, input_at, threads);
        }
        send_panels(matrix, seating,
                    {.inputs = inputs_->address + input_at,
                     .results = results_->address + results_at,
                     .cols = matrix.cols,
                     .panel_bytes = static_cast<int>(matrix.panel_bytes),
                     .seats = seating.seats},
                    threads);
    }
}

void Streamer::send_input(std::span<const std::byte> input, size_t at, ThreadPool& threads) {
    for (size_t done = 0; done < input.size(); done += uplink_.chunk_bytes()) {
        uplink_.add(0, input.subspan(done, std::min(uplink_.chunk_bytes(), input.size() - done)));
        uplink_.send({inputs_.get(), at + done}, nullptr, threads);
    }
}

// A strip is the panels of one tile. Experts that no row chose are not sent.
void Streamer::send_panels(const cpu::PackedMatrix& matrix, const cpu::Seating& seating, gpu::StreamedJob job,
                           ThreadPool& threads) {
    TypeKernel& kernel = kernels_.at(matrix.type);
    size_t end = gpu::kChunkPanelsAt;
    const auto send_chunk = [&] {
        const gpu::Memory& chunk = *chunks_[uplink_.slot()];
        job.tiles = chunk.address + end;
        job.tile_count = static_cast<int>(tiles_.size());
        std::memcpy(kernel.head.data(), &job, sizeof job);
        uplink_.add(0, kernel.head);
        uplink_.add(end, std::as_bytes(std::span(tiles_)));
        uplink_.send({&chunk}, kernel.launches[uplink_.slot()].get(), threads);
        tiles_.clear();
        end = gpu::kChunkPanelsAt;
    };
    const int expert_panels = matrix.panels() / seating.experts;
    const int strip_panels = kStreamedTile / matrix.panel_rows;
    for (const cpu::RowGroup& group : seating.groups) {
        for (int first = 0; first < expert_panels; first += strip_panels) {
            const int panels = std::min(strip_panels, expert_panels - first);
            const std::span strip(matrix.panel(group.expert * expert_panels + first), panels * matrix.panel_bytes);
            const size_t tiles = tiles_.size() + gpu::groups_for(group.rows, kStreamedTile);
            if (std::cmp_greater(tiles, device().busy_groups) ||
                end + strip.size() + tiles * sizeof(gpu::StreamedTile) > uplink_.chunk_bytes()) {
                send_chunk();
            }
            uplink_.add(end, std::as_bytes(strip));
            for (int row = 0; row < group.rows; row += kStreamedTile) {
                tiles_.push_back({static_cast<int>(end), first, panels * matrix.panel_rows, group.first_seat + row,
                                  std::min(kStreamedTile, group.rows - row)});
            }
            end += strip.size();
        }
    }
    send_chunk();
}

}  // namespace reprise::split
