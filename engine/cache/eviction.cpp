#include "engine/cache/eviction.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace reprise {
namespace {

// How likely a kind of state is to be used again.
struct Prospect {
    double weight;
    double half_life;  // the age, in requests, at which the weight has halved
    bool squared;      // it fades with the square of age
};

// By CheckpointKind. Edits mostly follow at once, whereas a conversation is likely to go on for some time,
// and then is over.
constexpr std::array<Prospect, 4> kProspects = {{{1, 2, false}, {2, 4, false}, {8, 8, true}, {32, 16, true}}};

// A large tree is searched a window at a time, which finds a nearly worst node at a bounded cost.
constexpr size_t kWindow = 256;

// A state of the grid serves only the edits before the next state, so one just before an end must not outlast that.
int gap_of(const PrefixNode& node) {
    const int before = node.end() - node.previous_checkpoint().end();
    const PrefixNode* next = node.kind == CheckpointKind::kGrid ? node.next_checkpoint() : nullptr;
    if (next == nullptr) return before;
    return static_cast<int>(std::sqrt(static_cast<double>(before) * (next->end() - node.end())));
}

}  // namespace

double checkpoint_worth(CheckpointKind kind, int gap, uint64_t age) {
    const Prospect prospect = kProspects[static_cast<size_t>(kind)];
    const double staleness = static_cast<double>(age) / prospect.half_life;
    return prospect.weight * gap / (1 + (prospect.squared ? staleness * staleness : staleness));
}

double Eviction::worth(const PrefixNode& node, uint64_t now) const {
    const uint64_t age = now - node.last_used;
    if (node.state) return checkpoint_worth(node.kind, gap_of(node), age);
    // A record saves one token, and is weighed by how many fit in a state. Pages alone go by age.
    const size_t tokens_per_state = node.log.empty() ? 1 : std::max<size_t>(1, sizes_.state / sizes_.record);
    return checkpoint_worth(CheckpointKind::kReplyEnd, static_cast<int>(tokens_per_state), age);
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

PrefixNode* Eviction::oldest_leaf(const PrefixTree& tree) {
    const auto candidates = tree.candidates();
    PrefixNode* oldest = nullptr;
    for (size_t i = 0, leaves = 0; i < candidates.size() && leaves < kWindow; ++i) {
        if (++cursor_ >= candidates.size()) cursor_ = 0;
        PrefixNode* node = candidates[cursor_];
        if (!node->children.empty()) continue;
        ++leaves;
        if (oldest == nullptr || node->last_used < oldest->last_used) oldest = node;
    }
    return oldest;
}

}  // namespace reprise
