#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/chat/chat_template.h"

namespace reprise {

enum class Role : uint8_t { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
    std::string id;
    std::string name;
    std::string arguments;  // JSON, unless the model that wrote it erred
};

struct Message {
    Role role = Role::kUser;
    std::string text;
    std::optional<std::string> name;
    std::optional<std::string> reasoning;     // an assistant's
    std::vector<ToolCall> tool_calls;         // an assistant's
    std::optional<std::string> tool_call_id;  // the call that a tool's message answers
};

// What every chat dialect's request becomes.
struct Conversation {
    std::vector<Message> messages;
};

// The prompt that asks for the next assistant turn. `variables` holds JSON. Throws TemplateError or TooManyTokens.
ChatPrompt render_conversation(Conversation conversation, const std::map<std::string, std::string>& variables,
                               const ChatTemplate& chat_template, const Tokenizer& tokenizer, size_t most_tokens);

}  // namespace reprise
