#pragma once

#include <optional>

#include "server/chat/jinja/value.h"

namespace reprise::jinja {

// Python's str(), appended or by itself.
void print(Text& out, const Value& value);
Text to_text(const Value& value);

struct JsonStyle {
    bool ascii = false;
    bool sort_keys = false;
    std::optional<Text> indent;
    Text comma;
    Text colon;
};

// Python's json.dumps().
Text to_json(const Value& value, const JsonStyle& style);

// Python's `format % values` and str.format().
Text format_percent(const Text& format, const Value& values);
Text format_braces(const Text& format, const Arguments& arguments);

}  // namespace reprise::jinja
