#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/dialect.h"
#include "server/api/openai.h"

namespace reprise {
namespace {

// Each takes over a kilobyte to render, however short it is.
constexpr size_t kMaxMessages = size_t{1} << 16;

Role read_role(const Field& field) {
    const std::string& name = field.string();
    if (name == "system" || name == "developer") return Role::kSystem;
    if (name == "user") return Role::kUser;
    if (name == "assistant") return Role::kAssistant;
    if (name == "tool" || name == "function") return Role::kTool;
    field.refuse("must be system, developer, user, assistant or tool");
}

// Clients resend history, so refusing an attachment in any but the newest turn would end the conversation for good.
std::string read_part(const Field& part, bool newest_user_turn) {
    const std::string type = part["type"].string();
    if (type == "text" || type == "refusal") return part[type].string();
    const bool image = type == "image_url";
    if (!image && type != "input_audio" && type != "video_url" && type != "file") {
        part["type"].refuse("is not a known kind of content");
    }
    if (newest_user_turn) part.refuse("has the type " + type + ", but this model reads only text", "unsupported_value");
    return image ? "[An image was here, which you cannot see.]" : "[An attachment was here, which you cannot see.]";
}

std::string read_content(const Field& content, bool newest_user_turn) {
    if (!content) return {};
    if (content.is_string()) return content.string();
    if (!content.is_array()) content.refuse("must be a string or an array of parts", "invalid_type");
    std::string text;
    for (size_t i = 0; i < content.length(); ++i) {
        text += (i > 0 ? "\n" : "") + read_part(content.item(i), newest_user_turn);
    }
    return text;
}

std::optional<std::string> optional_string(const Field& field) {
    return field ? std::optional(field.string()) : std::nullopt;
}

std::vector<ToolCall> read_tool_calls(const Field& list) {
    std::vector<ToolCall> calls;
    for (size_t i = 0; list && i < list.length(); ++i) {
        const Field call = list.item(i);
        const Field arguments = call["function"]["arguments"];
        calls.push_back({optional_string(call["id"]).value_or(""), call["function"]["name"].string()});
        if (arguments) calls.back().arguments = arguments.is_string() ? arguments.string() : arguments.text();
    }
    return calls;
}

Conversation read_conversation(const Field& list) {
    const size_t count = list.length();
    if (count == 0) list.refuse("must hold at least one message");
    if (count > kMaxMessages) list.refuse("may hold at most " + std::to_string(kMaxMessages) + " messages");
    Conversation conversation;
    for (size_t i = 0; i < count; ++i) {
        const Field item = list.item(i);
        Message message{.role = read_role(item["role"])};
        if (message.role == Role::kUser && !item.has("content")) {  // most likely a misspelt key
            item["content"].refuse("is required", "missing_required_parameter");
        }
        message.text = read_content(item["content"], message.role == Role::kUser && i + 1 == count);
        message.name = optional_string(item["name"]);
        message.reasoning = optional_string(item[item["reasoning_content"] ? "reasoning_content" : "reasoning"]);
        message.tool_calls = read_tool_calls(item["tool_calls"]);
        message.tool_call_id = optional_string(item["tool_call_id"]);
        conversation.messages.push_back(std::move(message));
    }
    return conversation;
}

class ChatWriter final : public openai::Writer {
public:
    ChatWriter(const Call& call, const Field& body, const ServedModel& model)
        : Writer(call, body, model, {"chat.completion", "chat.completion.chunk", false}) {}

private:
    void add_text(Json& choice, const openai::ChoicePart& part, bool streamed) override {
        Json& message = choice[streamed ? "delta" : "message"];
        if (!std::exchange(role_sent_, true)) message["role"] = "assistant";
        message["content"] = text_of(part.deltas);
    }

    [[nodiscard]] Json logprobs(const openai::ChoicePart& part) const override {
        Json content = Json::array();
        for (const TokenEvent* event : part.tokens) {
            Json& top = content.emplace_back(entry({event->choice.token, event->choice.logprob}))["top_logprobs"];
            top = Json::array();
            for (const TokenLogprob& rival : event->choice.top) top.push_back(entry(rival));
        }
        return {{"content", std::move(content)}};
    }

    [[nodiscard]] Json entry(const TokenLogprob& scored) const {
        const std::string_view bytes = tokenizer_.name(scored.token);
        return {{"token", openai::token_name(bytes)},
                {"logprob", openai::finite_logprob(scored.logprob)},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
    }

    bool role_sent_ = false;
};

}  // namespace

Call read_chat_completion(const Field& body, const ServedModel& model) {
    Call call = openai::read_common_fields(body, model, "chatcmpl-");
    call.prompt = read_conversation(body["messages"]);
    SamplingParams& sampling = call.options.sampling;
    if (const Field logprobs = body["logprobs"]) sampling.logprobs = logprobs.boolean();
    if (const Field top = body["top_logprobs"]) {
        sampling.top_logprobs = static_cast<int>(top.integer(0, kMaxTopLogprobs));
        if (sampling.top_logprobs > 0 && !sampling.logprobs) top.refuse("needs 'logprobs' to be true");
    }
    call.writer = std::make_unique<ChatWriter>(call, body, model);
    return call;
}

}  // namespace reprise
