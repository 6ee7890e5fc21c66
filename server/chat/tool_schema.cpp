#include "server/chat/tool_schema.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace reprise {
namespace {

// References may form a cycle.
constexpr size_t kMostAlternatives = 64;
constexpr size_t kLeastBudget = size_t{1} << 18;

const Json& member(const Json& object, const char* key) {
    static const Json kAbsent;
    const auto found = object.find(key);
    return found == object.end() ? kAbsent : *found;
}

const Json::object_t& members(const Json& value) {
    static const Json::object_t kNone;
    return value.is_object() ? value.get_ref<const Json::object_t&>() : kNone;
}

// The first keyword that limits a value and is not one of these, or empty.
std::string keyword_besides(const Json& schema, std::initializer_list<std::string_view> understood) {
    static const std::set<std::string_view> kNotes = {"title",   "description", "default",    "examples", "$comment",
                                                      "$schema", "$id",         "deprecated", "readOnly", "writeOnly",
                                                      "$defs",   "definitions", "nullable"};
    for (const auto& [key, value] : members(schema)) {
        if (!kNotes.contains(key) && !key.starts_with("x-") && std::ranges::count(understood, key) == 0) return key;
    }
    return {};
}

uint8_t type_named(const Json& name) {
    static const std::pair<const char*, JsonType> kTypes[] = {
        {"string", kString}, {"integer", kNumber}, {"number", kNumber}, {"boolean", kBoolean},
        {"null", kNull},     {"array", kArray},    {"object", kObject}};
    for (const auto& [spelling, type] : kTypes) {
        if (name == spelling) return type;
    }
    return 0;
}

std::vector<const Json*> listed_values(const Json& schema) {
    if (schema.contains("const")) return {&schema["const"]};
    std::vector<const Json*> values;
    for (const Json& value : member(schema, "enum")) values.push_back(&value);
    return values;
}

uint8_t types_allowed(const Json& schema) {
    uint8_t types = 0;
    for (const Json& name : member(schema, "type")) types |= type_named(name);  // a lone name iterates once
    if (types != 0) return types | (member(schema, "nullable") == true ? kNull : 0);
    for (const Json* value : listed_values(schema)) types |= type_named(value->type_name());
    return types;
}

bool add_bare_values(const Json& schema, BareValues& bare) {
    const uint8_t types = types_allowed(schema);
    if (types == 0 || (types & ~(kString | kNull)) != 0) return false;
    if (!keyword_besides(schema, {"type", "enum", "const"}).empty()) return false;
    const std::vector<const Json*> values = listed_values(schema);
    bare.any_text |= values.empty() && (types & kString) != 0;
    if (values.empty() && (types & kNull) != 0) bare.texts.emplace_back("null");
    for (const Json* value : values) {
        if ((type_named(value->type_name()) & types) == 0) continue;
        bare.texts.push_back(value->is_string() ? value->get<std::string>() : "null");
    }
    return true;
}

// Returns whether there were any.
bool move_references(Json& schema, const std::string& new_root) {
    if (!schema.is_structured()) return false;
    bool found = false;
    for (auto item = schema.begin(); item != schema.end(); ++item) {
        auto* text = schema.is_object() && item.key() == "$ref" ? item->get_ptr<std::string*>() : nullptr;
        const bool local = text != nullptr && text->starts_with('#');
        if (local) text->replace(0, 1, new_root);
        found |= local || move_references(*item, new_root);
    }
    return found;
}

}  // namespace

ToolSchema::ToolSchema(const Tool& tool)
    : root_(std::make_unique<Json>(parse_json(tool.parameters))),
      object_(root_.get()),
      budget_(kLeastBudget + 16 * tool.parameters.size()) {
    for (const std::string place : {"$defs", "definitions"}) {
        for (const auto& [name, schema] : members(member(*root_, place.c_str()))) {
            definitions_.emplace("#/" + place + "/" + name, Definition{&schema, to_text(schema).size()});
        }
    }
    if (const auto choices = alternatives(*root_); choices.size() == 1 && !root_->contains("properties")) {
        object_ = choices[0];
    }
    std::set<std::string> required;
    for (const Json& name : member(*object_, "required")) {
        if (name.is_string()) required.insert(name.get<std::string>());
    }
    for (const auto& [name, schema] : members(member(*object_, "properties"))) {
        Parameter parameter{name, &schema, required.erase(name) > 0, 0, BareValues{}};
        bool known = true;
        bool bare = keyword_besides(schema, {"type", "enum", "const", "anyOf", "$ref"}).empty();
        for (const Json* choice : alternatives(schema)) {
            known &= types_allowed(*choice) != 0;
            parameter.types |= types_allowed(*choice);
            bare = bare && add_bare_values(*choice, *parameter.bare);
        }
        if (!known) parameter.types = 0;
        if (!bare || (!parameter.bare->any_text && parameter.bare->texts.empty())) parameter.bare.reset();
        parameters_.push_back(std::move(parameter));
    }
    static const Json kAnything = Json::object();
    for (const std::string& name : required) parameters_.push_back({name, &kAnything, true, 0});
}

ToolSchema::~ToolSchema() = default;

std::vector<const Json*> ToolSchema::alternatives(const Json& schema) {
    std::vector<const Json*> found;
    std::vector<const Json*> open = {&schema};
    for (size_t i = 0; i < open.size(); ++i) {
        if (open.size() > kMostAlternatives) return {&schema};
        const Json& next = *open[i];
        const size_t before = open.size();
        if (!next.contains("type")) {
            const auto* reference = member(next, "$ref").get_ptr<const std::string*>();
            const auto target = reference != nullptr ? definitions_.find(*reference) : definitions_.end();
            if (target != definitions_.end() && target->second.bytes <= budget_) {
                budget_ -= target->second.bytes;
                open.push_back(target->second.schema);
            }
            for (const char* key : {"anyOf", "oneOf", "allOf"}) {
                for (const Json& choice : member(next, key)) open.push_back(&choice);
            }
        }
        if (open.size() == before) found.push_back(&next);
    }
    return found;
}

std::string ToolSchema::joint_keyword() const {
    if (const std::string keyword = keyword_besides(*root_, {"$ref"}); object_ != root_.get() && !keyword.empty()) {
        return keyword;
    }
    return keyword_besides(*object_, {"type", "properties", "required", "additionalProperties"});
}

bool ToolSchema::lists_all_parameters() const {
    const Json& others = member(*object_, "additionalProperties");
    return joint_keyword().empty() && (others == false || (others.is_null() && !parameters_.empty()));
}

Json ToolSchema::standalone(const Parameter& parameter) const {
    const std::string new_root = "#/$defs/root";
    Json schema = *parameter.schema;
    if (!move_references(schema, new_root)) return schema;
    Json root = *root_;
    move_references(root, new_root);
    return {{"allOf", Json::array({std::move(schema)})}, {"$defs", {{"root", std::move(root)}}}};
}

}  // namespace reprise
