#pragma once

#include <optional>

#include "sampling/constraint.h"
#include "server/chat/conversation.h"
#include "server/reply/output_format.h"

namespace reprise {

// Tells `format` of the tools that may be called, and returns what the reply must fit after its reasoning, given that
// any text in it must fit `answer`. Throws ApiError.
std::optional<Grammar> allow_tools(const Conversation& conversation, std::optional<Grammar> answer,
                                   OutputFormat& format);

}  // namespace reprise
