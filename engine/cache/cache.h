#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cache/buffer_allocator.h"
#include "engine/cache/eviction.h"
#include "engine/cache/prefix_tree.h"
#include "engine/cache/recycling.h"

namespace reprise {

// Hands out every buffer, and keeps finished work in a prefix tree. It evicts whenever a running sequence needs room.
class Cache {
public:
    // `budget` bounds the part of `memory` that no running sequence holds.
    Cache(Backend& backend, size_t memory, size_t budget);

    [[nodiscard]] bool enabled() const { return budget_ > 0; }
    [[nodiscard]] size_t budget() const { return budget_; }
    [[nodiscard]] int grid_tokens() const { return grid_tokens_; }
    // What the reply tails of running sequences may hold. They are guesses too, but one always has room.
    [[nodiscard]] size_t tail_room() const;
    [[nodiscard]] const BufferSizes& sizes() const { return allocator_.sizes(); }
    [[nodiscard]] const BufferAllocator& allocator() const { return allocator_; }
    [[nodiscard]] const PrefixTree& tree() const { return tree_; }

    PrefixMatch find(const CacheKey& key) { return tree_.find(key, requests_); }
    // May leave the cache over its budget until `trim`.
    void store(const CacheKey& key, std::span<const Buffer> pages, const Checkpoint& checkpoint, CheckpointKind kind);
    std::vector<Checkpoint> boundary_and_end_states(const CacheKey& key) { return tree_.boundary_and_end_states(key); }
    // Call when a request ends. An entry's age is the number of requests that have ended since it was last used.
    void count_request() { ++requests_; }
    // Counts as a use of all that lies along `key`.
    void touch(const CacheKey& key) { tree_.touch(key, requests_); }

    // For a running sequence. Empty if evicting cannot make room.
    Buffer take(Pool pool);
    // For a checkpoint `gap` tokens after the last one. Empty if all that it would displace is worth more.
    Buffer take_checkpoint(CheckpointKind kind, int gap);
    // Evicts down to the budget, and to most_tree_bytes(). False if what is held outside the tree exceeds the budget.
    bool trim();
    size_t running_bytes_without(const auto& visit) { return allocator_.running_bytes_without(visit); }

    // For when there is nothing to do. The first readies memory for a burst of requests, and the second for one turn.
    void prepare_spares();
    void give_back_spares();

private:
    // Drops guesses until a buffer that has been used is free, or the rest must stay.
    void recycle(Pool pool);
    bool evict_below(double worth);

    size_t budget_;
    int grid_tokens_;
    BufferAllocator allocator_;
    PrefixTree tree_;
    Eviction eviction_;
    Recycling recycling_;
    uint64_t requests_ = 0;
};

}  // namespace reprise
