#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::jinja {

struct Lexeme {
    enum class Type : uint8_t {
        kText,    // outside tags, with whitespace control applied
        kSymbol,  // an operator or a bracket, or one of {{ }} {% %}
        kName,
        kString,  // with its escapes decoded
        kInteger,
        kFloat,
        kEnd,
    };

    Type type;
    std::string text;
    int line;
};

// Cuts a template up as Jinja does with trim_blocks and lstrip_blocks. The last lexeme is kEnd.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace reprise::jinja
