#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace reprise {

// How a model spells a tool call.
enum class CallForm : uint8_t {
    kNone,
    kXml,     // <tool_call> <function=NAME> <parameter=KEY> value </parameter> </function> </tool_call>
    kJson,    // <tool_call> {"name": NAME, "arguments": {}} </tool_call>
    kFenced,  // the same object in a fenced json block
};

// The JSON types that a tool's schema allows a parameter, as bits. None means that it does not say.
enum JsonType : uint8_t {
    kString = 1,
    kNumber = 2,
    kBoolean = 4,
    kNull = 8,
    kArray = 16,
    kObject = 32,
    kQuoted = 64,  // alone: a grammar has it written as JSON, even if it is a string
};
using ParameterTypes = std::map<std::string, uint8_t, std::less<>>;

// Where a prompt leaves its reply.
enum class Opening : uint8_t {
    kAnswer,       // there will be no reasoning
    kUndecided,    // the model may open with <think>
    kInReasoning,  // the prompt has opened it
};

// What to look for in a model's output. By default nothing: it is all text.
struct OutputFormat {
    Opening opening = Opening::kAnswer;
    bool trim_start = false;    // white space before the first word belongs to the template
    bool tag_unclosed = false;  // the prompt leaves the last > of its last tag to the model
    CallForm call_form = CallForm::kNone;
    std::map<std::string, ParameterTypes, std::less<>> tools;
    bool one_call = false;               // the turn ends with its first call
    std::vector<std::string> turn_ends;  // for models that end a turn with text rather than a token
};

}  // namespace reprise
