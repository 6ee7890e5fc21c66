#include "engine/cache/checkpoint_plan.h"

#include <algorithm>
#include <iterator>

namespace reprise {
namespace {

// Prefilling this many tokens again costs less than another state.
constexpr int kMinGap = 16;
// Edits gather near the end, so the last eighth of a prompt, up to this many tokens, gets twice the states.
constexpr int kDenseTokens = 256;

class Spacing {
public:
    // One prompt's grid takes at most half of the cache.
    Spacing(int length, size_t room, int grid) : length_(length), grid_(grid), widest_(grid) {
        while (widest_ < length && states() > room / 2) widest_ *= 2;
    }

    // The longest gap after a state at `position`.
    [[nodiscard]] int most(int position) const {
        const int distance = length_ - position;
        if (distance <= std::min(length_ / 8, kDenseTokens)) return grid_ / 2;
        return std::max(std::clamp(distance / 2, grid_, widest_), distance / (kDistancePerGap + 1));
    }

    // The grid's next state. Its even part starts at a multiple, so that a step's own last state is often one of them.
    [[nodiscard]] int after(int position) const {
        const int next = position + most(position);
        const bool evens_out = most(position) > grid_ && most(next) <= grid_;
        return evens_out ? std::max(next - next % grid_, position + kMinGap) : next;
    }

    // The shortest gap before a boundary, so that a long history of short messages stays cheap to prefill.
    [[nodiscard]] int least(int position) const {
        return std::clamp((length_ - position) / kDistancePerGap, kMinGap, most(position) / 2);
    }

private:
    [[nodiscard]] size_t states() const {
        size_t count = 0;
        for (int position = after(0); position < length_; position = after(position)) ++count;
        return count;
    }

    int length_;
    int grid_;
    int widest_;
};

}  // namespace

CheckpointPlan::CheckpointPlan(int length, std::span<const int> boundaries, int matched, const Checkpoint& restored,
                               size_t room, int grid_tokens)
    : last_state_(std::max(length - kTailTokens, restored.end())) {
    // A state that is there anyway serves as the last one even if it is a little early, for a few more records.
    const int earliest_last_state = length - kTailTokens - kMinGap;
    if (restored.position >= earliest_last_state) {
        last_state_ = restored.position;
        return;
    }

    std::vector<PlannedCheckpoint> wanted;
    for (const int position : boundaries) wanted.push_back({position, CheckpointKind::kBoundary});
    wanted.insert(std::ranges::lower_bound(wanted, matched, {}, &PlannedCheckpoint::position),
                  {matched, CheckpointKind::kPromptEnd});

    const Spacing spacing(length, room, grid_tokens);
    int last = restored.end();
    const auto fill_grid = [&](int next) {
        while (next - last > spacing.most(last)) {
            last = std::min(spacing.after(last), next - kMinGap);
            planned_.push_back({last, CheckpointKind::kGrid});
        }
    };
    for (const auto [position, kind] : wanted) {
        if (position >= last_state_) break;
        if (position - last < (kind == CheckpointKind::kPromptEnd ? kMinGap : spacing.least(position))) continue;
        if (position >= earliest_last_state) {
            last_state_ = position;
            break;
        }
        fill_grid(position);
        planned_.push_back({position, kind});
        last = position;
    }
    fill_grid(last_state_);
}

std::span<const PlannedCheckpoint> CheckpointPlan::between(int from, int to) const {
    return {std::ranges::upper_bound(planned_, from, {}, &PlannedCheckpoint::position),
            std::ranges::upper_bound(planned_, to, {}, &PlannedCheckpoint::position)};
}

std::optional<int> CheckpointPlan::add_branch(int shared, int position) {
    if (shared >= last_state_) return std::nullopt;
    const auto after = std::ranges::upper_bound(planned_, shared, {}, &PlannedCheckpoint::position);
    if (after != planned_.begin() && std::prev(after)->position > std::max(position, shared - kMinGap)) {
        std::prev(after)->kind = CheckpointKind::kPromptEnd;
        return std::prev(after)->position;
    }
    planned_.insert(after, {shared, CheckpointKind::kPromptEnd});
    return shared;
}

}  // namespace reprise
