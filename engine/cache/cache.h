#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cache/buffer_pools.h"
#include "engine/cache/eviction.h"
#include "engine/cache/prefix_tree.h"

namespace reprise {

// The source of every buffer, and the keeper of finished work. It gives way whenever a running sequence needs room.
class Cache {
public:
    // `budget` bounds the part of `memory` that no running sequence holds.
    Cache(Backend& backend, size_t memory, size_t budget);

    [[nodiscard]] bool enabled() const { return budget_ > 0; }
    [[nodiscard]] size_t budget() const { return budget_; }
    [[nodiscard]] int grid_tokens() const { return grid_tokens_; }
    [[nodiscard]] const BufferSizes& sizes() const { return pools_.sizes(); }
    [[nodiscard]] const BufferPools& pools() const { return pools_; }
    [[nodiscard]] const PrefixTree& tree() const { return tree_; }

    PrefixMatch find(const CacheKey& key) { return tree_.find(key, requests_); }
    // May leave the cache over its budget until `trim`.
    void store(const CacheKey& key, std::span<const Buffer> pages, const Checkpoint& checkpoint, CheckpointKind kind);
    std::vector<Checkpoint> landmarks(const CacheKey& key) { return tree_.landmarks(key); }
    // Entries age by the requests that end after their last use.
    void count_request() { ++requests_; }

    // For a running sequence. Empty if evicting cannot make room.
    Buffer take(Pool pool);
    // For a checkpoint `gap` tokens after the last one. Empty if all that it would displace is worth more.
    Buffer take_checkpoint(CheckpointKind kind, int gap);
    // Evicts down to the budget. False if what is held outside the tree exceeds it.
    bool trim();
    void stock_up() { pools_.stock_up(); }

private:
    bool evict_below(double worth);

    size_t budget_;
    int grid_tokens_;
    BufferPools pools_;
    PrefixTree tree_;
    Eviction eviction_;
    uint64_t requests_ = 0;
};

}  // namespace reprise
