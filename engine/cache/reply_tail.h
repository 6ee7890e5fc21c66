#pragma once

#include <cstddef>
#include <span>

#include "engine/cache/checkpoint.h"

namespace reprise {

// Trails a reply with a state at least kTailTokens back and the records since, for nobody knows where the reply will
// end. It keeps states that the sequence has written anyway, and all that it holds is cache memory.
class ReplyTail {
public:
    explicit ReplyTail(const Checkpoint& start);

    // The sequence has committed the tokens of `records`, and now stands at `current`.
    void extend(std::span<const Buffer> records, const Checkpoint& current);

    [[nodiscard]] const Checkpoint& checkpoint() const { return kept_; }
    [[nodiscard]] const Buffer& next_state() const { return next_.state; }

    static size_t most_bytes(const BufferSizes& sizes) { return 2 * sizes.state + kMaxLog * sizes.record; }

private:
    Checkpoint kept_;
    Checkpoint next_;  // takes over once it is far enough back
};

}  // namespace reprise
