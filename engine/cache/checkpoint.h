#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/cache/buffer_allocator.h"

namespace reprise {

// This many last positions of a prompt or a reply resume by replay alone.
inline constexpr int kTailTokens = 16;
// The grid is the states saved inside messages. With room in the budget, they are at most this far apart near the end.
inline constexpr int kGridTokens = 128;
// A GPU prefills far faster, and has less memory to spare.
inline constexpr int kGpuGridTokens = 1024;
// Far from the end, an edit must read the rest anyway. So a gap may be as wide as its distance from the end over this.
inline constexpr int kDistancePerGap = 8;
// The longest log that a sequence ever holds.
inline constexpr int kMaxLog = 64;

// Why a state is kept, from the least to the most likely to be used.
enum class CheckpointKind : uint8_t {
    kGrid,
    kBoundary,
    kReplyEnd,   // of no use with templates that drop old reasoning
    kPromptEnd,  // or the end of the part that two prompts share
};

// The recurrence at `end()`: a state, and the records of the tokens after it. Position 0 needs no state, and nor does
// any position of a model that has none.
struct Checkpoint {
    int position = 0;
    Buffer state;
    std::vector<Buffer> log;

    [[nodiscard]] int end() const { return position + static_cast<int>(log.size()); }
};

// All that is needed to go on from `checkpoint.end()`.
struct Progress {
    Checkpoint checkpoint;
    std::vector<Buffer> pages;
};

// What cached work is filed under.
struct CacheKey {
    std::string_view salt;
    std::span<const Token> tokens;
};

inline int pages_for(int tokens) {
    return (tokens + kPageTokens - 1) / kPageTokens;
}

inline int common_prefix(std::span<const Token> a, std::span<const Token> b) {
    return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace reprise
