#pragma once

#include <cstdint>
#include <string_view>

#include "server/chat/jinja/value.h"

namespace reprise::jinja {

enum class Operator : uint8_t {
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kFloorDivide,
    kModulo,
    kPower,
    kConcatenate,
    kEqual,
    kNotEqual,
    kLess,
    kLessEqual,
    kGreater,
    kGreaterEqual,
    kIn,
    kNotIn,
};

Value operate(Operator op, const Value& a, const Value& b);

// `a.name` prefers a method to a key, and `a[key]` a key to a method. Both give undefined if there is neither.
Value get_attribute(const Value& object, std::string_view name);
Value get_item(const Value& object, const Value& key);

// `object[start:stop:step]`, where none stands for a bound left out.
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace reprise::jinja
