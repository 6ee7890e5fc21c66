#include "engine/cache/reply_tail.h"

#include <utility>

namespace reprise {

ReplyTail::ReplyTail(const Checkpoint& start) : kept_{start.position, start.state.as(Use::kCached)} {
    extend(start.log, start);
}

void ReplyTail::extend(std::span<const Buffer> records, const Checkpoint& current) {
    for (const Buffer& record : records) kept_.log.push_back(record.as(Use::kCached));
    if (next_.state && kept_.end() - next_.position >= kTailTokens) {
        kept_.log.erase(kept_.log.begin(), kept_.log.begin() + (next_.position - kept_.position));
        kept_.position = next_.position;
        kept_.state = std::exchange(next_.state, {});
    }
    if (!next_.state && current.position - kept_.position >= kTailTokens) {
        next_ = {current.position, current.state.as(Use::kCached)};
    }
}

}  // namespace reprise
