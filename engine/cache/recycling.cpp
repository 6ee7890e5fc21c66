#include "engine/cache/recycling.h"

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>

namespace reprise {
namespace {

constexpr size_t kLeastRoom = 12;
constexpr size_t kRoomsInBudget = 32;
// By age, how many times the room the guesses may take before one goes. The longest prompt has under 30, and a
// conversation that grows has up to twice that. So running requests and the last to end keep their whole grids.
constexpr std::array<size_t, 3> kRoomsByAge = {5, 3, 1};
constexpr uint64_t kStale = kRoomsByAge.size() - 1;
constexpr size_t kMostScanned = 256;

// The most that an edit would read again without the node's state, over what its distance from the end allows.
double loss_without(const PrefixNode& node) {
    const PrefixNode* next = node.next_checkpoint();
    if (next == nullptr) return std::numeric_limits<double>::infinity();
    return static_cast<double>(next->end() - node.previous_checkpoint().end()) * kDistancePerGap /
           std::max(1, node.reach - next->end());
}

}  // namespace

Recycling::Recycling(const BufferSizes& sizes, size_t budget)
    : room_(sizes.state == 0 ? 0 : std::max(kLeastRoom, budget / kRoomsInBudget / sizes.state)) {}

PrefixNode* Recycling::victim(const PrefixTree& tree, Pool pool, uint64_t now) {
    const auto guesses = tree.guesses();
    if (guesses.size() <= room_) return nullptr;
    PrefixNode* worst = nullptr;
    std::tuple<uint64_t, double, bool> worst_rank;
    for (size_t i = 0; i < std::min(kMostScanned, guesses.size()); ++i) {
        if (++cursor_ >= guesses.size()) cursor_ = 0;
        PrefixNode* node = guesses[cursor_];
        const bool is_grid = node->state && node->kind == CheckpointKind::kGrid;
        if (is_grid && pool != Pool::kState) continue;
        const double loss = loss_without(*node);
        // A conversation that has grown no longer needs all the grid that it had near its earlier end.
        const uint64_t age = std::max(now - node->last_used, is_grid && loss <= 1 ? kStale : 0);
        if (guesses.size() <= room_ * kRoomsByAge[std::min(age, kStale)]) continue;
        if (const std::tuple rank(age, -loss, static_cast<bool>(node->state)); worst == nullptr || rank > worst_rank) {
            worst = node;
            worst_rank = rank;
        }
    }
    return worst;
}

}  // namespace reprise
