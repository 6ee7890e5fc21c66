#include "engine/cache/buffer_allocator.h"

#include <algorithm>
#include <bit>

#include "platform/invariant.h"

namespace reprise {
namespace {

constexpr std::array kPools = {Pool::kPage, Pool::kRecord, Pool::kState};
constexpr size_t kMaxBuffers = size_t{1} << 24;
constexpr size_t kRecordsInSet = 6;
constexpr size_t kPagesInSet = 4;
constexpr size_t kMostSpareBytes = size_t{512} << 20;

}  // namespace

Buffer::Buffer(BufferAllocator* allocator, Pool pool, BufferId id, Use use)
    : allocator_(allocator), id_(id), pool_(pool), use_(use) {
    if (*this) allocator_->add_reference(*this);
}

Buffer::~Buffer() {
    if (*this) allocator_->drop_reference(*this);
}

bool Buffer::unique() const {
    return *this && allocator_->buffers_of(pool_).references[id_].all == 1;
}

BufferAllocator::BufferAllocator(Backend& backend, size_t memory, size_t cache_budget)
    : backend_(backend), sizes_(backend.traits().sizes), memory_(memory), cache_budget_(cache_budget) {
    for (const Pool pool : kPools) {
        const size_t size = sizes().of(pool);
        buffers_of(pool).capacity = size == 0 ? 0 : std::min(memory / size, kMaxBuffers);
        backend_.reserve(pool, static_cast<int>(buffers_of(pool).capacity));
    }
}

Buffer BufferAllocator::take(Pool pool, Use use) {
    const size_t size = sizes().of(pool);
    if (held_bytes_ + size > memory_) return {};

    PoolBuffers& from = buffers_of(pool);
    const bool is_fresh = from.spares() == 0;
    if (is_fresh && !add_spare(pool)) return {};
    Buffer buffer(this, pool, from.free.back(), use);
    from.free.pop_back();
    from.prepared = std::min(from.prepared, from.spares());
    if (is_fresh) release_down_to(std::min(memory_, peak_running_bytes_ + cache_budget_));
    return buffer;
}

bool BufferAllocator::add_spare(Pool pool) {
    PoolBuffers& from = buffers_of(pool);
    const size_t ids = from.references.size();
    if (from.released > 0) {
        --from.released;
    } else if (ids < from.capacity) {
        from.free.reserve(std::bit_ceil(ids + 1));
        from.references.emplace_back();
        from.free.insert(from.free.begin(), static_cast<BufferId>(ids));
    } else {
        return false;
    }
    ++from.prepared;
    resident_bytes_ += sizes().of(pool);
    return true;
}

void BufferAllocator::release_spare(Pool pool) {
    PoolBuffers& from = buffers_of(pool);
    backend_.release(pool, from.free[from.released]);
    ++from.released;
    if (from.prepared > 0) --from.prepared;
    resident_bytes_ -= sizes().of(pool);
}

size_t BufferAllocator::spares_in(size_t sets, Pool pool) const {
    const size_t size = sizes().of(pool);
    const size_t in_set = pool == Pool::kState ? 1 : pool == Pool::kRecord ? kRecordsInSet : kPagesInSet;
    return size == 0 ? 0 : std::min(sets * in_set, kMostSpareBytes / size);
}

// Set by set, since a request may come before the backend has got to them all.
void BufferAllocator::prepare_spares(size_t sets) {
    for (size_t set = 1; set <= sets; ++set) {
        for (const Pool pool : kPools) {
            const PoolBuffers& from = buffers_of(pool);
            while (from.spares() < spares_in(set, pool) && resident_bytes_ + sizes().of(pool) <= cache_budget_ &&
                   add_spare(pool)) {
                backend_.prepare(pool, from.free[from.released]);
            }
        }
    }
}

void BufferAllocator::release_spares_beyond(size_t sets) {
    for (const Pool pool : kPools) {
        while (buffers_of(pool).spares() > spares_in(sets, pool)) release_spare(pool);
    }
}

void BufferAllocator::release_down_to(size_t bytes) {
    for (const Pool pool : kPools) {
        while (resident_bytes_ > bytes && buffers_of(pool).spares() > 0) release_spare(pool);
    }
}

void BufferAllocator::add_reference(const Buffer& buffer) {
    References& references = buffers_of(buffer.pool_).references[buffer.id_];
    if (references.all++ == 0) held_bytes_ += sizes().of(buffer.pool_);
    if (buffer.use_ == Use::kRunning && references.running++ == 0) {
        running_bytes_ += sizes().of(buffer.pool_);
        peak_running_bytes_ = std::max(peak_running_bytes_, running_bytes_);
    }
}

void BufferAllocator::drop_reference(const Buffer& buffer) {
    References& references = buffers_of(buffer.pool_).references[buffer.id_];
    invariant(references.all > 0, "a buffer is freed twice");
    if (buffer.use_ == Use::kRunning && --references.running == 0) running_bytes_ -= sizes().of(buffer.pool_);
    if (--references.all == 0) {
        held_bytes_ -= sizes().of(buffer.pool_);
        buffers_of(buffer.pool_).free.push_back(buffer.id_);
    }
}

}  // namespace reprise
