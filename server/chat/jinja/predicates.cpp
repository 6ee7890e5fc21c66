// What Jinja calls tests: `x is defined`.
#include <array>

#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/printing.h"

namespace reprise::jinja {
namespace {

template <Kind... kKinds>
Value is_any(const Value& self, const Arguments& /*arguments*/) {
    return (self.is(kKinds) || ...);
}

template <bool kFlag>
Value is_flag(const Value& self, const Arguments& /*arguments*/) {
    return self.is(Kind::kBool) && self.truthy() == kFlag;
}

template <Operator kOperator>
Value compares(const Value& self, const Arguments& arguments) {
    return operate(kOperator, self, arguments.get(0, "other"));
}

template <int64_t kRemainder>
Value has_parity(const Value& self, const Arguments& /*arguments*/) {
    return equal(operate(Operator::kModulo, self, int64_t{2}), kRemainder);
}

template <Case kWanted, Case kOther>
Value has_case(const Value& self, const Arguments& /*arguments*/) {
    const Text text = to_text(self);
    return change_case(text, kWanted).view() == text.view() && change_case(text, kOther).view() != text.view();
}

using enum Kind;

constexpr auto kTests = std::to_array<NamedBuiltin>({
    {"defined", [](const Value& self, const Arguments&) { return Value(!self.is(kUndefined)); }},
    {"undefined", is_any<kUndefined>},
    {"none", is_any<kNone>},
    {"string", is_any<kString>},
    {"mapping", is_any<kDict>},
    {"sequence", is_any<kUndefined, kString, kList, kTuple, kDict>},
    {"iterable", is_any<kUndefined, kString, kList, kTuple, kDict, kGenerator, kLoop>},
    {"callable", is_any<kUndefined, kLoop, kFunction>},
    {"boolean", is_any<kBool>},
    {"integer", is_any<kInt>},
    {"float", is_any<kFloat>},
    {"number", is_any<kBool, kInt, kFloat>},
    {"true", is_flag<true>},
    {"false", is_flag<false>},
    {"even", has_parity<0>},
    {"odd", has_parity<1>},
    {"divisibleby",
     [](const Value& self, const Arguments& arguments) {
         return Value(!operate(Operator::kModulo, self, arguments.get(0, "num")).truthy());
     }},
    {"lower", has_case<Case::kLower, Case::kUpper>},
    {"upper", has_case<Case::kUpper, Case::kLower>},
    {"sameas",
     [](const Value& self, const Arguments& arguments) {
         const Value other = arguments.get(0, "other");
         return Value(self.kind() == other.kind() && equal(self, other));
     }},
    {"in", compares<Operator::kIn>},
    {"equalto", compares<Operator::kEqual>},
    {"eq", compares<Operator::kEqual>},
    {"==", compares<Operator::kEqual>},
    {"ne", compares<Operator::kNotEqual>},
    {"!=", compares<Operator::kNotEqual>},
    {"lessthan", compares<Operator::kLess>},
    {"lt", compares<Operator::kLess>},
    {"<", compares<Operator::kLess>},
    {"le", compares<Operator::kLessEqual>},
    {"<=", compares<Operator::kLessEqual>},
    {"greaterthan", compares<Operator::kGreater>},
    {"gt", compares<Operator::kGreater>},
    {">", compares<Operator::kGreater>},
    {"ge", compares<Operator::kGreaterEqual>},
    {">=", compares<Operator::kGreaterEqual>},
});

}  // namespace

Value apply_test(std::string_view name, const Value& self, const Arguments& arguments) {
    const Builtin test = find_builtin(kTests, name);
    if (test == nullptr) throw Error("there is no test named '" + std::string(name.substr(0, 64)) + "'");
    return test(self, arguments);
}

}  // namespace reprise::jinja
