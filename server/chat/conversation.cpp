#include "server/chat/conversation.h"

#include <nlohmann/json.hpp>

#include "server/api_error.h"
#include "server/json/json.h"

namespace reprise {
namespace {

constexpr const char* kRoleNames[] = {"system", "user", "assistant", "tool"};

// Templates expect an object, and walk its members.
Json arguments_of(const ToolCall& call) {
    try {
        return parse_json(call.arguments.empty() ? "{}" : call.arguments);
    } catch (const ApiError&) {
        return call.arguments;  // clients resend history, so refusing it would end the conversation for good
    }
}

// A message as Hugging Face's templates expect it.
Json to_variable(const Message& message) {
    Json json = {{"role", kRoleNames[static_cast<int>(message.role)]}, {"content", message.text}};
    if (message.name) json["name"] = *message.name;
    if (message.reasoning) json["reasoning_content"] = *message.reasoning;
    if (message.tool_call_id) json["tool_call_id"] = *message.tool_call_id;
    for (const ToolCall& call : message.tool_calls) {
        Json function = {{"name", call.name}, {"arguments", arguments_of(call)}};
        json["tool_calls"].push_back({{"id", call.id}, {"type", "function"}, {"function", std::move(function)}});
    }
    return json;
}

// Leading system messages become one, since many templates allow no more. If `everywhere`, a later one keeps its
// place as the end of the user's or tool's message before it, or else as a user's message.
std::vector<Message> fold_system_messages(std::vector<Message> messages, bool everywhere) {
    std::vector<Message> folded;
    for (Message& message : messages) {
        const bool leading = folded.size() == 1 && folded[0].role == Role::kSystem;
        if (message.role == Role::kSystem && !folded.empty() && (leading || everywhere)) {
            if (folded.back().role != Role::kAssistant) {
                folded.back().text += "\n\n" + message.text;
                continue;
            }
            message.role = Role::kUser;
        }
        folded.push_back(std::move(message));
    }
    return folded;
}

}  // namespace

ChatPrompt render_conversation(Conversation conversation, const std::map<std::string, std::string>& variables,
                               const ChatTemplate& chat_template, const Tokenizer& tokenizer, size_t most_tokens) {
    Json all = {{"add_generation_prompt", true}};
    for (const auto& [name, value] : variables) all[name] = parse_json(value);
    Json& list = all["messages"] = Json::array();
    const bool everywhere = !chat_template.keeps_later_system_messages();
    for (const Message& message : fold_system_messages(std::move(conversation.messages), everywhere)) {
        list.push_back(to_variable(message));
    }
    return chat_template.prompt(all, tokenizer, most_tokens);
}

}  // namespace reprise
