#include "backends/split/uplink.h"

#include <algorithm>
#include <stdexcept>

namespace reprise::split {

Uplink::Uplink(gpu::Device& device, gpu::SubmitQueue& queue, size_t chunk_bytes) : device_(device), queue_(queue) {
    for (auto& memory : pinned_) memory = device.allocate(chunk_bytes, gpu::Place::kHost);
}

void Uplink::add(size_t at, std::span<const std::byte> bytes) {
    constexpr size_t kPieceBytes = size_t{128} << 10;
    if (at + bytes.size() > chunk_bytes()) throw std::logic_error("a streamed chunk is too large");
    for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
        pieces_.push_back({at + done, bytes.subspan(done, std::min(kPieceBytes, bytes.size() - done))});
    }
}

void Uplink::send(gpu::Region target, const gpu::Recording* work, ThreadPool& threads) {
    size_t bytes = 0;
    for (const Piece& piece : pieces_) bytes = std::max(bytes, piece.at + piece.bytes.size());
    advance(threads);
    gathered_ = {target, bytes, work};
    slot_ ^= 1;
}

void Uplink::finish(ThreadPool& threads) {
    advance(threads);
    queue_.drain();
}

void Uplink::abandon() {
    pieces_.clear();
    gathered_.reset();
    queue_.clear();
    queue_.drain();
}

void Uplink::advance(ThreadPool& threads) {
    const int other = slot_ ^ 1;
    if (gathered_) queue_.wait(done_[other]);
    threads.for_each(1 + static_cast<int>(pieces_.size()), [&](int task, int /*thread*/) {
        if (task > 0) {
            const auto [at, bytes] = pieces_[task - 1];
            std::memcpy(pinned_[slot_]->host + at, bytes.data(), bytes.size());
        } else if (gathered_) {
            device_.copy({pinned_[other].get()}, gathered_->target, gathered_->bytes);
        }
    });
    if (gathered_ && gathered_->work != nullptr) {
        queue_.add(*gathered_->work);
        done_[other] = queue_.submit();
    }
    pieces_.clear();
    gathered_.reset();
}

}  // namespace reprise::split
