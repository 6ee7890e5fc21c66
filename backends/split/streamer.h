#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "backends/cpu/multiplier.h"
#include "backends/gpu/kernels/streamed.h"
#include "backends/split/uplink.h"

namespace reprise::split {

// The memory that products are streamed through.
struct StreamSizes {
    size_t chunk = 0;    // twice on each side
    size_t inputs = 0;   // on the device
    size_t results = 0;  // on the host, where the kernel writes them

    // Makes room for a matrix and any gate, whose groups have at most `rows` rows each and `seats` in all.
    void cover(std::span<const cpu::PackedMatrix> matrices, int experts, int rows, int seats);

    [[nodiscard]] size_t device_bytes() const { return 2 * chunk + inputs; }
    [[nodiscard]] size_t host_bytes() const { return 2 * chunk + results; }
};

// Sends the CPU's panels and inputs to a GPU as they are, and has it multiply them there.
class Streamer final : public cpu::Multiplier {
public:
    // The queue is the device's only one. It is used only within multiply().
    Streamer(std::shared_ptr<gpu::Device> device, gpu::SubmitQueue& queue, const StreamSizes& sizes);

    [[nodiscard]] const gpu::DeviceInfo& device() const { return device_->info(); }

    // A type must have a kernel before it is multiplied.
    void set_kernel(WeightType type, std::string_view kernel);
    // It will take the matrix in steps of at least `least_rows` rows.
    void add(const cpu::PackedMatrix& matrix, int least_rows) { least_rows_[&matrix] = least_rows; }
    void after_next_product(std::function<void()> call) { after_next_ = std::move(call); }

    [[nodiscard]] bool takes(const cpu::PackedMatrix& matrix, int step_rows) const override;
    void multiply(std::span<cpu::BulkProduct> products, const cpu::Seating& seating, ThreadPool& threads) override;

private:
    struct TypeKernel {
        std::vector<std::byte> head;
        std::array<std::unique_ptr<gpu::Recording>, 2> launches;  // by slot
    };

    void send_all(std::span<cpu::BulkProduct> products, const cpu::Seating& seating, ThreadPool& threads);
    void send_input(std::span<const std::byte> input, size_t at, ThreadPool& threads);
    void send_panels(const cpu::PackedMatrix& matrix, const cpu::Seating& seating, gpu::StreamedJob job,
                     ThreadPool& threads);

    std::shared_ptr<gpu::Device> device_;
    Uplink uplink_;
    std::array<std::unique_ptr<gpu::Memory>, 2> chunks_;  // by slot
    std::unique_ptr<gpu::Memory> inputs_;
    std::unique_ptr<gpu::Memory> results_;
    std::map<WeightType, TypeKernel> kernels_;
    std::map<const cpu::PackedMatrix*, int> least_rows_;
    std::vector<gpu::StreamedTile> tiles_;  // of the next chunk
    std::function<void()> after_next_;
};

// What a row of input takes, as the CPU converts it for a matrix.
size_t input_row_bytes(const cpu::PackedMatrix& matrix);

}  // namespace reprise::split
