// Filters of strings and numbers.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/printing.h"

namespace reprise::jinja {
namespace {

template <Case kTarget>
Value in_case(const Value& self, const Arguments& /*arguments*/) {
    return change_case(to_text(self), kTarget);
}

Value or_default(const Value& self, const Arguments& arguments) {
    const bool missing = self.is(Kind::kUndefined) || (arguments.get(1, "boolean").truthy() && !self.truthy());
    return missing ? arguments.get(0, "default_value", Text()) : self;
}

Value escape(const Value& self, const Arguments& /*arguments*/) {
    return self.is_markup() ? self : Value::markup(escape_html(to_text(self)));
}

// An indent is given as a string or as a number of spaces.
Text indentation(const Value& width) {
    return width.is(Kind::kString) ? width.text() : repeat(Text(" "), width.integer());
}

Value indent(const Value& self, const Arguments& arguments) {
    const Text prefix = indentation(arguments.get(0, "width", int64_t{4}));
    const bool blank = arguments.get(2, "blank").truthy();
    Text text = self.text();
    text.append("\n", Origin::kTemplate);
    const std::vector<Text> lines = split_lines(text, false);
    Text out = arguments.get(1, "first").truthy() ? prefix : Text();
    for (const Text& line : lines) {
        if (&line != lines.data()) {
            out.append("\n", text.origin(0));
            if (blank || line.size() > 0) out.append(prefix);
        }
        out.append(line);
    }
    return out;
}

// Takes the arguments of the filter that transformers puts in place of Jinja's.
Value tojson(const Value& self, const Arguments& arguments) {
    JsonStyle style{.ascii = arguments.get(0, "ensure_ascii").truthy(),
                    .sort_keys = arguments.get(3, "sort_keys").truthy()};
    if (const Value width = arguments.get(1, "indent"); !width.is_absent()) style.indent = indentation(width);
    if (const Value separators = arguments.get(2, "separators"); !separators.is_absent()) {
        style.comma = get_item(separators, int64_t{0}).text();
        style.colon = get_item(separators, int64_t{1}).text();
    } else {
        style.comma = Text(style.indent ? "," : ", ", Origin::kVariable);
        style.colon = Text(": ", Origin::kVariable);
    }
    return to_json(self, style);
}

template <typename Number>
std::optional<Number> parse(const Value& value, auto... base) {
    if (!value.is(Kind::kString)) return {};
    std::string_view text = strip(value.view(), Side::kBoth);
    spend(text.size() / 8);
    if (text.starts_with('+')) text.remove_prefix(1);
    Number number{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
    return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> as_real(const Value& value) {
    return value.is_number() || value.is(Kind::kUndefined) ? value.real() : parse<double>(value);
}

Value to_float(const Value& self, const Arguments& arguments) {
    const std::optional<double> number = as_real(self);
    return number ? Value(*number) : arguments.get(0, "default", 0.0);
}

Value to_int(const Value& self, const Arguments& arguments) {
    if (self.is_integer()) return self.integer();
    const auto base = static_cast<int>(std::clamp<int64_t>(arguments.get(1, "base", int64_t{10}).integer(), 2, 36));
    if (const auto whole = parse<int64_t>(self, base)) return *whole;
    const std::optional<double> number = as_real(self);
    if (number && std::abs(*number) < 0x1p63) return static_cast<int64_t>(*number);
    return arguments.get(0, "default", int64_t{0});
}

Value rounded(const Value& self, const Arguments& arguments) {
    const auto digits =
        static_cast<int>(std::clamp<int64_t>(arguments.get(0, "precision", int64_t{0}).integer(), -99, 99));
    const Value method = arguments.get(1, "method", Text("common"));
    const double scale = std::pow(10.0, digits);
    if (method.view() == "ceil") return std::ceil(self.real() * scale) / scale;
    if (method.view() == "floor") return std::floor(self.real() * scale) / scale;
    if (digits < 0) {
        const double unit = std::pow(10.0, -digits);
        const Value result = std::nearbyint(self.real() / unit) * unit;
        return self.is_integer() ? to_int(result, {}) : result;
    }
    if (self.is_integer()) return self.integer();
    // Going through decimal digits rounds the exact value, as Python does.
    std::array<char, 512> buffer{};
    double result = self.real();
    std::from_chars(buffer.data(),
                    std::to_chars(buffer.begin(), buffer.end(), result, std::chars_format::fixed, digits).ptr, result);
    return result;
}

constexpr auto kFilters = std::to_array<NamedBuiltin>({
    {"trim",
     [](const Value& self, const Arguments& arguments) -> Value {
         return strip(to_text(self), Side::kBoth, optional_view(arguments.get(0, "chars")));
     }},
    {"tojson", tojson},
    {"string",
     [](const Value& self, const Arguments&) { return self.is(Kind::kString) ? self : Value(to_text(self)); }},
    {"default", or_default},
    {"d", or_default},
    {"safe", [](const Value& self, const Arguments&) { return Value::markup(to_text(self)); }},
    {"escape", escape},
    {"e", escape},
    {"lower", in_case<Case::kLower>},
    {"upper", in_case<Case::kUpper>},
    {"capitalize", in_case<Case::kCapitalized>},
    {"title", in_case<Case::kJinjaTitle>},
    {"indent", indent},
    {"replace",
     [](const Value& self, const Arguments& arguments) -> Value {
         const Value count = arguments.get(2, "count");
         return replace(to_text(self), to_text(arguments.get(0, "old")).view(), to_text(arguments.get(1, "new")),
                        count.is_absent() ? -1 : count.integer());
     }},
    {"format",
     [](const Value& self, const Arguments& arguments) -> Value {
         return format_percent(to_text(self), Value(arguments.positional, Kind::kTuple));
     }},
    {"int", to_int},
    {"float", to_float},
    {"round", rounded},
    {"abs",
     [](const Value& self, const Arguments&) {
         return operate(Operator::kMultiply, self, int64_t{std::signbit(self.real()) ? -1 : 1});
     }},
});

}  // namespace

Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments) {
    Builtin filter = find_builtin(kFilters, name);
    if (filter == nullptr) filter = find_sequence_filter(name);
    if (filter == nullptr) throw Error("there is no filter named '" + std::string(name.substr(0, 64)) + "'");
    spend(2);
    return filter(self, arguments);
}

}  // namespace reprise::jinja
