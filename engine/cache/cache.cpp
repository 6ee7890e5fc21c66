#include "engine/cache/cache.h"

#include <limits>

#include "engine/cache/heap_bytes.h"

#include "engine/cache/reply_tail.h"

namespace reprise {
namespace {

constexpr double kAnyWorth = std::numeric_limits<double>::infinity();
// In sets of spares: enough for a prompt of a few thousand tokens or for every default slot, and for one turn of a
// chat.
constexpr size_t kSparesForBurst = 24;
constexpr size_t kSparesForTurn = 2;

}  // namespace

Cache::Cache(Backend& backend, size_t memory, size_t budget)
    : budget_(budget),
      grid_tokens_(backend.traits().is_gpu ? kGpuGridTokens : kGridTokens),
      allocator_(backend, memory, budget),
      tree_(sizes().state > 0),
      eviction_(sizes()),
      recycling_(sizes(), budget) {}

size_t Cache::tail_room() const {
    return std::min(budget_ / 4, std::max(recycling_.room() * sizes().state, ReplyTail::most_bytes(sizes())));
}

void Cache::store(const CacheKey& key, std::span<const Buffer> pages, const Checkpoint& checkpoint,
                  CheckpointKind kind) {
    if (enabled()) tree_.insert(key, pages, checkpoint, kind, requests_);
}

Buffer Cache::take(Pool pool) {
    if (allocator_.running_bytes() + sizes().of(pool) > allocator_.memory()) return {};
    recycle(pool);
    Buffer buffer = allocator_.take(pool, Use::kRunning);
    while (!buffer && evict_below(kAnyWorth)) buffer = allocator_.take(pool, Use::kRunning);
    return buffer;
}

Buffer Cache::take_checkpoint(CheckpointKind kind, int gap) {
    if (sizes().state > budget_) return {};
    recycle(Pool::kState);
    do {
        if (allocator_.cached_bytes() + sizes().state > budget_) continue;
        if (Buffer state = allocator_.take(Pool::kState, Use::kCached)) return state;
    } while (evict_below(checkpoint_worth(kind, gap, 0)));
    return {};
}

bool Cache::trim() {
    while (tree_.heap_bytes() > most_tree_bytes(sizes(), allocator_.memory()) && !tree_.candidates().empty()) {
        tree_.evict(*eviction_.oldest_leaf(tree_));
    }
    while (allocator_.cached_bytes() > budget_) {
        if (!evict_below(kAnyWorth)) return false;
    }
    return true;
}

// Guesses are memory to be used again, so they count as spares.
void Cache::prepare_spares() {
    size_t sets = kSparesForBurst;
    for (const PrefixNode* guess : tree_.guesses()) {
        if (guess->state && --sets == kSparesForTurn) break;
    }
    allocator_.prepare_spares(sets);
}

void Cache::give_back_spares() {
    allocator_.release_spares_beyond(kSparesForTurn);
}

void Cache::recycle(Pool pool) {
    while (!allocator_.has_used_spare(pool)) {
        PrefixNode* victim = recycling_.victim(tree_, pool, requests_);
        if (victim == nullptr) return;
        tree_.evict(*victim);
    }
}

bool Cache::evict_below(double worth) {
    PrefixNode* victim = eviction_.victim(tree_, requests_, worth);
    if (victim != nullptr) tree_.evict(*victim);
    return victim != nullptr;
}

}  // namespace reprise
