#include "server/chat/template_input.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "server/api_error.h"

namespace reprise {
namespace {

constexpr const char* kRoleNames[] = {"system", "user", "assistant", "tool"};

// Templates walk an object's members. Clients resend history, so refusing a call that the model got wrong, or did not
// finish, would end the conversation for good.
Json arguments_of(const ToolCall& call) {
    const auto as_text = [&] { return Json{{"arguments", call.arguments}}; };
    try {
        Json arguments = parse_json(call.arguments.empty() ? "{}" : call.arguments);
        return arguments.is_object() ? std::move(arguments) : as_text();
    } catch (const ApiError&) {
        return as_text();
    }
}

Json to_variable(const ToolCall& call) {
    return {{"name", call.name}, {"arguments", arguments_of(call)}};
}

Json to_variable(Message message) {
    Json json = {{"role", kRoleNames[static_cast<int>(message.role)]}};
    json["content"] = std::move(message.text);
    if (message.name) json["name"] = *message.name;
    if (message.reasoning) json["reasoning_content"] = *message.reasoning;
    if (message.tool_call_id) json["tool_call_id"] = *message.tool_call_id;
    for (const ToolCall& call : message.tool_calls) {
        json["tool_calls"].push_back({{"id", call.id}, {"type", "function"}, {"function", to_variable(call)}});
    }
    return json;
}

Json to_variable(const Tool& tool) {
    Json function = {{"name", tool.name}};
    if (tool.description) function["description"] = *tool.description;
    function["parameters"] = parse_json(tool.parameters);
    return {{"type", "function"}, {"function", std::move(function)}};
}

// Most templates show no ids, so only its place tells which call a result answers.
void sort_tool_results(std::vector<Message>& messages) {
    const auto is_result = [](const Message& message) { return message.role == Role::kTool; };
    for (auto caller = messages.begin(); caller != messages.end(); ++caller) {
        if (caller->tool_calls.size() < 2) continue;
        std::map<std::string, size_t> places;
        for (const ToolCall& call : caller->tool_calls) places.emplace(call.id, places.size());
        std::ranges::stable_sort(caller + 1, std::find_if_not(caller + 1, messages.end(), is_result), {},
                                 [&](const Message& result) {
                                     const auto found = places.find(result.tool_call_id.value_or(""));
                                     return found == places.end() ? SIZE_MAX : found->second;
                                 });
        caller = std::find_if_not(caller + 1, messages.end(), is_result) - 1;
    }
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

std::string tool_instructions(const std::vector<Tool>& tools) {
    std::string text = "You can call these functions:\n";
    for (const Tool& tool : tools) text += describe_tool(tool) + "\n";
    return text +
           "\nTo call one, write:\n<tool_call>\n{\"name\": NAME, \"arguments\": {...}}\n</tool_call>\n"
           "Its result will come back between <tool_response> tags.";
}

std::string tool_response(std::string_view result) {
    std::string text = "<tool_response>\n";
    for (size_t i = 0; i < result.size(); ++i) {
        text += result[i];
        if (result.substr(i).starts_with("</tool_response>")) text += '\\';
    }
    return text + "\n</tool_response>";
}

// For a template that knows no tools, or spells calls in a form that we cannot read.
std::vector<Message> spell_out_tools(std::vector<Message> messages, const std::vector<Tool>& tools) {
    if (messages.empty() || messages[0].role != Role::kSystem) messages.insert(messages.begin(), {Role::kSystem});
    messages[0].text += (messages[0].text.empty() ? "" : "\n\n") + tool_instructions(tools);
    std::vector<Message> plain;
    for (Message& message : messages) {
        for (const ToolCall& call : std::exchange(message.tool_calls, {})) {
            message.text += std::string(message.text.empty() ? "" : "\n") +
                            "<tool_call>\n{\"name\": " + to_text(call.name) +
                            ", \"arguments\": " + (call.arguments.empty() ? "{}" : call.arguments) + "}\n</tool_call>";
        }
        if (message.role != Role::kTool) {
            plain.push_back(std::move(message));
        } else if (plain.back().role == Role::kUser) {
            plain.back().text += "\n" + tool_response(message.text);
        } else {
            plain.push_back({Role::kUser, tool_response(message.text)});
        }
    }
    return plain;
}

}  // namespace

std::string describe_tool(const Tool& tool) {
    return to_text(to_variable(tool)["function"]);
}

void add_conversation(Json& variables, std::vector<Message> messages, std::vector<Tool> tools,
                      const TemplateTraits& traits) {
    std::erase_if(tools, [](const Tool& tool) { return !tool.listed; });
    sort_tool_results(messages);
    messages = fold_system_messages(std::move(messages), !traits.keeps_later_system_messages);
    if (!tools.empty() && traits.call_form == CallForm::kNone) {
        messages = spell_out_tools(std::move(messages), tools);
    } else if (!tools.empty()) {
        Json& list = variables["tools"] = Json::array();
        for (const Tool& tool : tools) list.push_back(to_variable(tool));
    }
    Json& list = variables["messages"] = Json::array();
    for (Message& message : messages) list.push_back(to_variable(std::move(message)));
}

}  // namespace reprise
