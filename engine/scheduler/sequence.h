#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/cache/disk_cache.h"
#include "engine/cache/placement.h"
#include "engine/cache/reply_tail.h"
#include "engine/drafting/draft_policy.h"
#include "engine/scheduler/channel.h"

namespace reprise {

using TimePoint = std::chrono::steady_clock::time_point;

// What the log says of a request.
struct RequestReport {
    int matched = 0;   // prompt tokens that the cache had seen
    int restored = 0;  // the position of the state that it started from
    int replayed = 0;  // records after that state
    int drafts_offered = 0;
    int drafts_accepted = 0;
    int preemptions = 0;
    TimePoint arrived;
    std::optional<TimePoint> started;
    std::optional<TimePoint> first_token;

    [[nodiscard]] int cached_tokens() const { return restored + replayed; }
};

// What a sequence holds while it has a slot.
struct Slot {
    Progress progress;
    bool borrows_page = false;  // its partly filled page is someone else's, and must be copied before it is written
    Placement placement;
    int last_checkpoint = 0;
    int awaited = 0;  // others wait for it to read this far
    std::optional<ReplyTail> tail;
    DraftHistory drafts;
    std::shared_ptr<DiskJob> load;  // it waits for this to be read
};

// One request, from its arrival to its end.
struct Sequence {
    uint64_t number = 0;        // in order of arrival
    GenerationRequest request;  // its prompt has moved to `tokens`
    std::shared_ptr<Channel> channel;
    std::vector<Token> tokens;  // prompt and reply
    int prompt_length = 0;
    int max_length = 0;
    Slot slot;
    RequestReport report;

    // While it waits for another sequence to read a prefix that they share: which, and how far.
    uint64_t leader = 0;
    int leader_position = 0;
    int failed_loads = 0;

    [[nodiscard]] int length() const { return static_cast<int>(tokens.size()); }
    [[nodiscard]] int generated() const { return length() - prompt_length; }
    // How many tokens have been through the model.
    [[nodiscard]] int position() const { return slot.progress.checkpoint.end(); }
    // It is still working through the tokens that it had when it took its slot.
    [[nodiscard]] bool reading() const { return position() < slot.placement.length(); }
    [[nodiscard]] CacheKey key() const { return {request.cache_salt, tokens}; }
    // The last token must run, for its logits.
    [[nodiscard]] CacheKey reusable() const { return {request.cache_salt, std::span(tokens).first(tokens.size() - 1)}; }
};

}  // namespace reprise
