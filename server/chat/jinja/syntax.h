#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/value.h"

namespace reprise::jinja {

struct Expression {
    // Each comment lists the operands.
    enum class Type : uint8_t {
        kLiteral,
        kName,
        kList,         // items
        kTuple,        // items
        kDict,         // key, value, key, value...
        kAttribute,    // object
        kItem,         // object, key
        kSlice,        // object, start, stop, step
        kCall,         // function, arguments...
        kFilter,       // subject, arguments...
        kTest,         // subject, arguments...
        kKeyword,      // the value of a named argument or the default of a parameter
        kNot,          // operand
        kNegate,       // operand
        kPlus,         // operand
        kAnd,          // left, right
        kOr,           // left, right
        kBinary,       // left, right
        kChain,        // a comparison, and what its right side is compared with next
        kConditional,  // condition, then, otherwise
        kBlock,        // none: stands for the output of the statement's body
    };

    Type type = Type::kLiteral;
    std::vector<Expression> operands;
    std::string name;
    Value value;  // of a literal; for a keyword or an attribute, its name as a key
    Operator op = Operator::kAdd;
    int height = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
    enum class Type : uint8_t {
        kPrint,  // value
        kIf,     // value, body, otherwise
        kFor,    // target, value, condition, body, otherwise
        kSet,    // target, value
        kScope,  // body
        kMacro,  // target, parameters, body
        kCall,   // parameters, value, body
        kBreak,
        kContinue,
    };

    Type type = Type::kPrint;
    int line = 0;
    Expression target;
    Expression value;
    Expression condition;
    std::vector<Expression> parameters;
    bool takes_extras = false;  // a macro that reads varargs, kwargs or caller
    Block body;
    Block otherwise;
};

// Throws an Error that names the line.
Block parse(std::string_view source);

}  // namespace reprise::jinja
