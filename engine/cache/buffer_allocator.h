#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "backends/backend.h"

namespace reprise {

// Why a buffer is held. It counts against the cache's budget while no running sequence holds it.
enum class Use : uint8_t { kRunning, kCached };

class BufferAllocator;

// A counted reference to one of the backend's buffers, or to none. For the engine thread only.
class Buffer {
public:
    Buffer() = default;
    Buffer(const Buffer& other) : Buffer(other.allocator_, other.pool_, other.id_, other.use_) {}
    Buffer(Buffer&& other) noexcept { swap(other); }
    Buffer& operator=(Buffer other) noexcept {
        swap(other);
        return *this;
    }
    ~Buffer();

    explicit operator bool() const { return id_ != kNoBuffer; }
    [[nodiscard]] BufferId id() const { return id_; }
    [[nodiscard]] Pool pool() const { return pool_; }
    // Nobody else refers to it, so it may be overwritten.
    [[nodiscard]] bool unique() const;
    [[nodiscard]] Buffer as(Use use) const { return {allocator_, pool_, id_, use}; }

private:
    friend class BufferAllocator;
    Buffer(BufferAllocator* allocator, Pool pool, BufferId id, Use use);

    void swap(Buffer& other) noexcept {
        std::swap(allocator_, other.allocator_);
        std::swap(id_, other.id_);
        std::swap(pool_, other.pool_);
        std::swap(use_, other.use_);
    }

    BufferAllocator* allocator_ = nullptr;
    BufferId id_ = kNoBuffer;
    Pool pool_ = Pool::kState;
    Use use_ = Use::kRunning;
};

// Hands out the backend's buffers under one limit in bytes. Fresh memory is slow to write, so a freed buffer keeps
// its memory as a spare until another pool needs the room, or it is given back.
class BufferAllocator {
public:
    BufferAllocator(Backend& backend, size_t memory, size_t cache_budget);
    BufferAllocator(const BufferAllocator&) = delete;
    BufferAllocator& operator=(const BufferAllocator&) = delete;

    // Empty if memory is full.
    Buffer take(Pool pool, Use use);

    // The next `take` gives memory that has been written before.
    [[nodiscard]] bool has_used_spare(Pool pool) const {
        const PoolBuffers& from = pools_[static_cast<size_t>(pool)];
        return from.spares() > from.prepared;
    }

    // A set is a state, with the records and pages that go with it. Spares are prepared as far as the budget has room.
    void prepare_spares(size_t sets);
    void release_spares_beyond(size_t sets);

    [[nodiscard]] const BufferSizes& sizes() const { return sizes_; }
    [[nodiscard]] size_t memory() const { return memory_; }
    [[nodiscard]] size_t running_bytes() const { return running_bytes_; }
    [[nodiscard]] size_t cached_bytes() const { return held_bytes_ - running_bytes_; }
    // As it would be without some references. `visit` calls its argument with each of those, once.
    size_t running_bytes_without(const auto& visit) {
        size_t bytes = running_bytes_;
        for (const int change : {-1, 1}) {
            visit([&](const Buffer& buffer) {
                if (!buffer || buffer.use_ != Use::kRunning) return;
                int& running = buffers_of(buffer.pool_).references[buffer.id_].running;
                running += change;
                if (running == 0) bytes -= sizes_.of(buffer.pool_);
            });
        }
        return bytes;
    }

private:
    friend class Buffer;

    struct References {
        int all = 0;
        int running = 0;
    };

    struct PoolBuffers {
        size_t capacity = 0;
        std::vector<References> references;  // by id, for every id used so far
        // First those without their memory, and then the spares, the latest last. It has room for every id, so that
        // freeing a buffer never allocates.
        std::vector<BufferId> free;
        size_t released = 0;  // how many are without
        size_t prepared = 0;  // how many of the earliest spares have not been taken since they got their memory

        [[nodiscard]] size_t spares() const { return free.size() - released; }
    };

    PoolBuffers& buffers_of(Pool pool) { return pools_[static_cast<size_t>(pool)]; }
    // The new spare is the earliest. False if the pool has no ids left.
    bool add_spare(Pool pool);
    void release_spare(Pool pool);
    [[nodiscard]] size_t spares_in(size_t sets, Pool pool) const;
    void add_reference(const Buffer& buffer);
    void drop_reference(const Buffer& buffer);
    void release_down_to(size_t bytes);

    Backend& backend_;
    BufferSizes sizes_;
    size_t memory_;
    size_t cache_budget_;
    std::array<PoolBuffers, 3> pools_;
    size_t held_bytes_ = 0;
    size_t running_bytes_ = 0;
    size_t peak_running_bytes_ = 0;
    size_t resident_bytes_ = 0;  // held or spare
};

}  // namespace reprise
