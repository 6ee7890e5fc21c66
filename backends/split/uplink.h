#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/gpu/submit_queue.h"
#include "platform/thread_pool.h"

namespace reprise::split {

// Sends chunks of ordinary memory to a device. While the threads gather one chunk in pinned memory, the one before
// crosses the link, and the device works on the one before that.
class Uplink {
public:
    Uplink(gpu::Device& device, gpu::SubmitQueue& queue, size_t chunk_bytes);

    // Chunks take two slots in turn.
    [[nodiscard]] int slot() const { return slot_; }
    [[nodiscard]] size_t chunk_bytes() const { return pinned_[0]->bytes; }

    // Puts bytes in the next chunk. They are read by send().
    void add(size_t at, std::span<const std::byte> bytes);
    // The chunk goes to `target` once the work of its slot's last chunk is done. Its own `work` follows, unless null.
    void send(gpu::Region target, const gpu::Recording* work, ThreadPool& threads);
    // Returns once all that was sent is done.
    void finish(ThreadPool& threads);
    // After an error: drops what has not started, and waits for the rest.
    void abandon();

private:
    struct Piece {
        size_t at;
        std::span<const std::byte> bytes;
    };
    struct Chunk {
        gpu::Region target;
        size_t bytes;
        const gpu::Recording* work;
    };

    void advance(ThreadPool& threads);

    gpu::Device& device_;
    gpu::SubmitQueue& queue_;
    std::array<std::unique_ptr<gpu::Memory>, 2> pinned_;
    std::array<gpu::SubmitQueue::Ticket, 2> done_{};
    int slot_ = 0;
    std::vector<Piece> pieces_;
    std::optional<Chunk> gathered_;  // in the other slot
};

}  // namespace reprise::split
