#include "server/chat/tool_grammar.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "server/api_error.h"
#include "server/chat/tool_schema.h"
#include "server/json/schema_grammar.h"
#include "server/reply/tags.h"

namespace reprise {
namespace {

constexpr size_t kMaxRuleBytes = size_t{1} << 20;

// Only the types, which cannot fail to compile.
Json outline(const ToolSchema::Parameter& parameter) {
    static const std::pair<JsonType, const char*> kNames[] = {{kString, "string"},   {kNumber, "number"},
                                                              {kBoolean, "boolean"}, {kNull, "null"},
                                                              {kArray, "array"},     {kObject, "object"}};
    Json schema = Json::object();
    const bool integer = parameter.schema->is_object() && parameter.schema->value("type", Json()) == "integer";
    for (const auto& [type, name] : kNames) {
        if ((parameter.types & type) != 0) schema["type"].push_back(integer && type == kNumber ? "integer" : name);
    }
    return schema;
}

// What follows a call's opening tag and white space. Without it, the tag is prose.
std::string lark_lead(CallForm form) {
    return lark_text(form == CallForm::kXml ? "<function=" : "{");
}

// Writes a rule for each tool, from just after the lead. A strict tool is held to its schema. If a call is demanded,
// any other is held to the names and types of its parameters.
class CallRules {
public:
    CallRules(CallForm form, bool demanded) : form_(form), demanded_(demanded) {}

    void add(const Tool& tool, const ToolSchema& schema, ParameterTypes& types) {
        const std::string name = "tool_" + std::to_string(count_++);
        choices_ += (choices_.empty() ? "" : " | ") + name;
        const bool free = !tool.strict && (!demanded_ || !schema.lists_all_parameters());
        rules_ += name + ": ";
        if (form_ == CallForm::kXml) {
            rules_ += lark_text(tool.name + ">\n");
            free ? write(" any_parameter*") : write_parameters(tool, schema, types);
            write(" " + lark_text("</function>\n</tool_call>") + "\n");
        } else {
            rules_ += lark_text("\"name\": " + to_text(tool.name) + ", \"arguments\": ");
            write(" " + lark_json(free ? Json{{"type", "object"}} : arguments_schema(tool, schema), tool.field));
            write(" " + lark_text("}\n" + std::string(call_closer(form_))) + "\n");
        }
    }

    [[nodiscard]] std::string text() const {
        return "call: " + choices_ + "\n" + rules_ + R"(bare_text[lazy]: /(?s:.*)/ "</parameter>"
any_parameter: /<parameter=[^<>\n]+>\n/ bare_text "\n"
)";
    }

private:
    void write(const std::string& text) {
        rules_ += text;
        if (rules_.size() > kMaxRuleBytes) {
            throw ApiError(Status::kBadRequest, "'tools' cannot be enforced: their schemas are too large.", "tools");
        }
    }

    static Json arguments_schema(const Tool& tool, const ToolSchema& schema) {
        if (tool.strict) {
            Json root = schema.root();
            root.emplace("type", "object");
            return root;
        }
        Json::object_t properties;
        Json required = Json::array();
        for (const auto& parameter : schema.parameters()) {
            properties.emplace_back(parameter.name, outline(parameter));
            if (parameter.required) required.push_back(parameter.name);
        }
        return {
            {"type", "object"}, {"properties", properties}, {"required", required}, {"additionalProperties", false}};
    }

    // A string with a pattern, a length or a format is written in quotes, so that the JSON grammar can check it.
    void write_parameters(const Tool& tool, const ToolSchema& schema, ParameterTypes& types) {
        if (const std::string keyword = schema.joint_keyword(); !keyword.empty()) {
            throw ApiError(Status::kBadRequest,
                           "'" + tool.field + "' cannot be honoured: this model's strict tools cannot have '" +
                               keyword + "' at the top level.",
                           tool.field, "invalid_value");
        }
        for (const auto& parameter : schema.parameters()) {
            std::string value;
            const bool textual = parameter.types == 0 || (parameter.types & kString) != 0;
            if (parameter.bare ? parameter.bare->any_text : textual && !tool.strict) {
                value = R"(bare_text "\n")";
            } else if (parameter.bare) {
                for (const std::string& text : parameter.bare->texts) {
                    value += (value.empty() ? "" : " | ") + lark_text(text + "\n</parameter>\n");
                }
            } else {
                value = lark_json(tool.strict ? schema.standalone(parameter) : outline(parameter), tool.field) + " " +
                        lark_text("\n</parameter>\n");
                types[parameter.name] = kQuoted;
            }
            write(" (" + lark_text("<parameter=" + parameter.name + ">\n") + " (" + value + "))" +
                  (parameter.required ? "" : "?"));
        }
    }

    CallForm form_;
    bool demanded_;
    int count_ = 0;
    std::string choices_;
    std::string rules_;
};

// Any code block might hold JSON, so only a tag can be ruled out.
std::optional<Grammar> forbid_calls(CallForm form) {
    if (form == CallForm::kFenced) return std::nullopt;
    return Grammar{"NO_CALL?", "NO_CALL: /(?s:.+)/ & ~/(?s:.*)<tool_call>(?s:.*)/\n", "tool_choice"};
}

}  // namespace

std::optional<Grammar> allow_tools(const Conversation& conversation, std::optional<Grammar> answer,
                                   OutputFormat& format) {
    const std::vector<Tool>& tools = conversation.tools;
    const CallForm form = format.call_form;
    if (std::ranges::none_of(tools, &Tool::allowed)) {
        format.call_form = CallForm::kNone;
        return answer || tools.empty() ? answer : forbid_calls(form);
    }
    const bool demanded = conversation.tool_choice != ToolChoice::kAuto;
    const bool enforced =
        demanded || answer || std::ranges::any_of(tools, &Tool::strict) || !std::ranges::all_of(tools, &Tool::allowed);
    format.one_call = !conversation.parallel_calls || conversation.tool_choice == ToolChoice::kExactlyOne;

    CallRules rules(form, demanded);
    for (const Tool& tool : std::views::reverse(tools)) {  // of two with one name, the later stands
        if (!tool.allowed || format.tools.contains(tool.name)) continue;
        const ToolSchema schema(tool);
        ParameterTypes& types = format.tools[tool.name];
        for (const auto& parameter : schema.parameters()) types[parameter.name] = parameter.types;
        if (enforced) rules.add(tool, schema, types);
    }
    if (!enforced) return std::nullopt;

    const std::string opener = lark_text(call_opener(form));
    Grammar grammar{.rules = rules.text(), .field = "tools"};
    if (!demanded && !answer) {
        grammar.start = "(up_to_call call)* PROSE?";
        grammar.rules +=
            "PROSE: /(?s:.+)/\nup_to_call[lazy]: /(?s:.*)/ " + opener + R"( /[ \t\r\n]*/ )" + lark_lead(form) + "\n";
        return grammar;
    }
    // A model that ends its turns with a line break would be led into one call after another.
    const bool several = !format.one_call && form != CallForm::kFenced;
    grammar.rules += "whole_call: " + opener + R"( "\n" )" + lark_lead(form) + " call\n";
    grammar.start = several ? R"(whole_call ("\n" whole_call)*)" : "whole_call";
    if (!demanded) {
        grammar.start += " | " + answer->start;
        grammar.rules += answer->rules;
        if (std::ranges::none_of(tools, &Tool::strict)) grammar.field = answer->field;
    }
    return grammar;
}

}  // namespace reprise
