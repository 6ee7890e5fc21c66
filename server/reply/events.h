#pragma once

#include <cstddef>
#include <string>
#include <variant>

#include "sampling/params.h"

namespace reprise {

// One generated token, and the text that it lets out: none while a character or a stop string is unfinished.
struct TextEvent {
    std::string text;
    TokenChoice choice;
    size_t offset = 0;  // whole characters that the tokens before it spell
};

struct Usage {
    int prompt_tokens = 0;
    int cached_tokens = 0;
    int completion_tokens = 0;
    int accepted_drafts = 0;
};

// The last event of a reply.
struct FinishEvent {
    std::string text;        // what was still held back
    bool cut_short = false;  // by the token limit or the context, rather than by a stop token or string
    Usage usage;
};

// A streamed reply is its events, written as they come. A whole reply is the same events, collected.
using Event = std::variant<TextEvent, FinishEvent>;

}  // namespace reprise
