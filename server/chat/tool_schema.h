#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/chat/conversation.h"
#include "server/json/json.h"
#include "server/reply/output_format.h"

namespace reprise {

// The values of a parameter that can be written with no quotes around them.
struct BareValues {
    bool any_text = false;
    std::vector<std::string> texts;
};

// What a tool's JSON schema says of each parameter. It takes any JSON, and makes nothing of what it cannot follow.
class ToolSchema {
public:
    struct Parameter {
        std::string name;
        const Json* schema;
        bool required;
        uint8_t types;  // of JsonType
        // Set if it is a string, perhaps from a list and perhaps null, with no further limits.
        std::optional<BareValues> bare;
    };

    explicit ToolSchema(const Tool& tool);
    ~ToolSchema();

    [[nodiscard]] const Json& root() const { return *root_; }
    [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
    // A keyword that ties parameters to each other, so that they cannot be limited one by one; or empty.
    [[nodiscard]] std::string joint_keyword() const;
    [[nodiscard]] bool lists_all_parameters() const;
    // A parameter's schema that stands alone, with all that it refers to.
    [[nodiscard]] Json standalone(const Parameter& parameter) const;

private:
    struct Definition {
        const Json* schema;
        size_t bytes;
    };

    // The schemas that this one allows a choice of, with references followed.
    std::vector<const Json*> alternatives(const Json& schema);

    std::unique_ptr<const Json> root_;
    const Json* object_;  // the root, or what it refers to
    std::map<std::string, Definition> definitions_;
    size_t budget_;  // bytes of definitions that may yet be followed, which keeps the work linear
    std::vector<Parameter> parameters_;
};

}  // namespace reprise
