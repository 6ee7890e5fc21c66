#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cache/prefix_tree.h"

namespace reprise {

// Picks the guess whose memory is used again in place of fresh memory, however much room the budget has.
class Recycling {
public:
    Recycling(const BufferSizes& sizes, size_t budget);

    // How many guesses are kept whatever their age.
    [[nodiscard]] size_t room() const { return room_; }
    // The oldest that may go and may free a buffer of `pool`, and of those the least missed. Null if there is none.
    PrefixNode* victim(const PrefixTree& tree, Pool pool, uint64_t now);

private:
    size_t room_;
    size_t cursor_ = 0;
};

}  // namespace reprise
