#include "engine/cache/buffer_pools.h"

#include <algorithm>

namespace reprise {
namespace {

constexpr std::array kPools = {Pool::kPage, Pool::kRecord, Pool::kState};
constexpr size_t kMaxBuffers = size_t{1} << 24;
constexpr size_t kStockStates = 20;
constexpr size_t kStockOthers = 64;
constexpr size_t kMostStockBytes = size_t{512} << 20;

}  // namespace

Buffer::Buffer(BufferPools* pools, Pool pool, BufferId id, Use use) : pools_(pools), id_(id), pool_(pool), use_(use) {
    if (*this) pools_->add_reference(*this);
}

Buffer::~Buffer() {
    if (*this) pools_->drop_reference(*this);
}

bool Buffer::unique() const {
    return *this && pools_->shelf(pool_).references[id_].all == 1;
}

BufferPools::BufferPools(Backend& backend, size_t memory, size_t cache_budget)
    : backend_(backend), sizes_(backend.traits().sizes), memory_(memory), cache_budget_(cache_budget) {
    for (const Pool pool : kPools) {
        const size_t size = sizes().of(pool);
        shelf(pool).capacity = size == 0 ? 0 : std::min(memory / size, kMaxBuffers);
        backend_.reserve(pool, static_cast<int>(shelf(pool).capacity));
    }
}

Buffer BufferPools::take(Pool pool, Use use) {
    const size_t size = sizes().of(pool);
    if (held_bytes_ + size > memory_) return {};

    Shelf& from = shelf(pool);
    if (!from.warm.empty()) {
        const BufferId id = from.warm.back();
        from.warm.pop_back();
        return {this, pool, id, use};
    }
    Buffer buffer(this, pool, take_fresh(pool), use);
    release_down_to(std::min(memory_, peak_running_bytes_ + cache_budget_));
    return buffer;
}

BufferId BufferPools::take_fresh(Pool pool) {
    Shelf& from = shelf(pool);
    if (from.released.empty()) {
        if (from.references.size() == from.capacity) return kNoBuffer;
        from.released.push_back(static_cast<BufferId>(from.references.size()));
        from.references.emplace_back();
    }
    const BufferId id = from.released.back();
    from.released.pop_back();
    resident_bytes_ += sizes().of(pool);
    return id;
}

void BufferPools::stock_up() {
    for (const Pool pool : kPools) {
        const size_t size = sizes().of(pool);
        if (size == 0) continue;
        std::deque<BufferId>& warm = shelf(pool).warm;
        const size_t wanted = std::min(pool == Pool::kState ? kStockStates : kStockOthers, kMostStockBytes / size);
        while (warm.size() < wanted && resident_bytes_ + size <= cache_budget_) {
            const BufferId id = take_fresh(pool);
            if (id == kNoBuffer) break;
            backend_.prepare(pool, id);
            warm.push_front(id);
        }
    }
}

void BufferPools::release_down_to(size_t bytes) {
    for (const Pool pool : kPools) {
        Shelf& from = shelf(pool);
        while (resident_bytes_ > bytes && !from.warm.empty()) {
            backend_.release(pool, from.warm.front());
            from.released.push_back(from.warm.front());
            from.warm.pop_front();
            resident_bytes_ -= sizes().of(pool);
        }
    }
}

void BufferPools::add_reference(const Buffer& buffer) {
    References& references = shelf(buffer.pool_).references[buffer.id_];
    if (references.all++ == 0) held_bytes_ += sizes().of(buffer.pool_);
    if (buffer.use_ == Use::kRunning && references.running++ == 0) {
        running_bytes_ += sizes().of(buffer.pool_);
        peak_running_bytes_ = std::max(peak_running_bytes_, running_bytes_);
    }
}

void BufferPools::drop_reference(const Buffer& buffer) {
    References& references = shelf(buffer.pool_).references[buffer.id_];
    if (buffer.use_ == Use::kRunning && --references.running == 0) running_bytes_ -= sizes().of(buffer.pool_);
    if (--references.all == 0) {
        held_bytes_ -= sizes().of(buffer.pool_);
        shelf(buffer.pool_).warm.push_back(buffer.id_);
    }
}

}  // namespace reprise
