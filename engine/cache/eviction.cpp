#include "engine/cache/eviction.h"

#include <algorithm>
#include <array>

namespace reprise {
namespace {

struct Odds {
    double weight;
    double patience;  // the age, in requests, at which the weight has halved
};

// By CheckpointKind. Edits mostly follow at once, whereas a conversation may go on after many other requests.
constexpr std::array<Odds, 3> kOdds = {{{1, 2}, {2, 4}, {4, 16}}};

// A large tree is searched a window at a time, which finds a nearly worst node at a bounded cost.
constexpr size_t kWindow = 256;

}  // namespace

double checkpoint_worth(CheckpointKind kind, int gap, uint64_t age) {
    const Odds odds = kOdds[static_cast<size_t>(kind)];
    return odds.weight * gap / (1 + static_cast<double>(age) / odds.patience);
}

double Eviction::worth(const PrefixNode& node, uint64_t now) const {
    const uint64_t age = now - node.last_used;
    if (node.state) return checkpoint_worth(node.kind, node.end() - node.previous_checkpoint().end(), age);
    // A record saves one token, and is weighed by how many fit in a state. Pages alone go by age.
    const size_t tokens_per_state = node.log.empty() ? 1 : std::max<size_t>(1, sizes_.state / sizes_.record);
    return checkpoint_worth(CheckpointKind::kEnd, static_cast<int>(tokens_per_state), age);
}

PrefixNode* Eviction::victim(const PrefixTree& tree, uint64_t now, double limit) {
    const auto candidates = tree.candidates();
    PrefixNode* worst = nullptr;
    for (size_t i = 0; i < std::min(kWindow, candidates.size()); ++i) {
        if (++cursor_ >= candidates.size()) cursor_ = 0;
        if (const double value = worth(*candidates[cursor_], now); value < limit) {
            limit = value;
            worst = candidates[cursor_];
        }
    }
    return worst;
}

}  // namespace reprise
