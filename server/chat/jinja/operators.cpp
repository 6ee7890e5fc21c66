#include "server/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/printing.h"

namespace reprise::jinja {
namespace {

int64_t integer_arithmetic(Operator op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflow = false;
    if (op == Operator::kAdd) {
        overflow = __builtin_add_overflow(a, b, &result);
    } else if (op == Operator::kSubtract) {
        overflow = __builtin_sub_overflow(a, b, &result);
    } else if (op == Operator::kMultiply) {
        overflow = __builtin_mul_overflow(a, b, &result);
    } else if (op == Operator::kPower) {
        for (result = 1; b > 0 && !overflow; --b) {
            spend(1);
            overflow = __builtin_mul_overflow(result, a, &result);
        }
    } else if (a == INT64_MIN && b == -1) {
        overflow = true;
    } else {
        const int64_t floored = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
        result = op == Operator::kFloorDivide ? a / b - floored : a % b + floored * b;
    }
    if (overflow) throw Error("an integer does not fit in 64 bits");
    return result;
}

double real_arithmetic(Operator op, double a, double b) {
    switch (op) {
        case Operator::kAdd: return a + b;
        case Operator::kSubtract: return a - b;
        case Operator::kMultiply: return a * b;
        case Operator::kDivide: return a / b;
        case Operator::kPower: return std::pow(a, b);
        default: break;
    }
    double remainder = std::fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
    return op == Operator::kModulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value arithmetic(Operator op, const Value& a, const Value& b) {
    const bool divides = op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
    if (divides && b.real() == 0) throw Error("division by zero");
    const bool fraction = op == Operator::kDivide || (op == Operator::kPower && b.real() < 0);
    if (a.is_integer() && b.is_integer() && !fraction) return integer_arithmetic(op, a.integer(), b.integer());
    return real_arithmetic(op, a.real(), b.real());
}

Value add(const Value& a, const Value& b) {
    if (a.is(Kind::kString)) {
        const bool markup = a.is_markup() || b.is_markup();
        Text out;
        for (const Value* part : {&a, &b}) {
            markup && !part->is_markup() ? out.append(escape_html(part->text())) : out.append(part->text());
        }
        return markup ? Value::markup(std::move(out)) : Value(std::move(out));
    }
    if (!a.is_array()) return arithmetic(Operator::kAdd, a, b);
    if (b.kind() != a.kind()) b.reject(a.is(Kind::kList) ? "a list" : "a tuple");
    Items items;
    items.reserve(a.items().size() + b.items().size());
    for (const Value* part : {&a, &b}) items.insert(items.end(), part->items().begin(), part->items().end());
    return {std::move(items), a.kind()};
}

Value multiply(const Value& a, const Value& b) {
    if (a.is_integer() && !b.is_number()) return multiply(b, a);
    if (a.is(Kind::kString)) return repeat(a.text(), b.integer());
    if (!a.is_array()) return arithmetic(Operator::kMultiply, a, b);
    Items items;
    for (int64_t count = b.integer(); count > 0 && a.truthy() && items.size() <= kMaxItems; --count) {
        items.insert(items.end(), a.items().begin(), a.items().end());
    }
    return {std::move(items), a.kind()};
}

bool contains(const Value& container, const Value& item) {
    if (container.is(Kind::kString)) return find(container.view(), item.view()) != std::string_view::npos;
    if (container.is(Kind::kDict)) return find_entry(container.entries(), item) != nullptr;
    const Value list = iterate(container);
    return std::ranges::any_of(list.items(), [&](const Value& other) { return equal(item, other); });
}

Value loop_attribute(const Loop& loop, std::string_view name) {
    const Items& items = loop.items.items();
    const int64_t left = std::ssize(items) - loop.index;
    if (name == "index") return loop.index + 1;
    if (name == "index0") return loop.index;
    if (name == "revindex") return left;
    if (name == "revindex0") return left - 1;
    if (name == "first") return loop.index == 0;
    if (name == "last") return left == 1;
    if (name == "length") return loop.index + left;
    if (name == "depth") return int64_t{1};
    if (name == "depth0") return int64_t{0};
    if (name == "previtem" && loop.index > 0) return items[loop.index - 1];
    if (name == "nextitem" && left > 1) return items[loop.index + 1];
    return {};
}

// The positions that a slice picks: `count` of them, from `first`, `step` apart.
struct Stride {
    int64_t first;
    int64_t count;
    int64_t step;
};

Stride stride(int64_t size, const Value& start, const Value& stop, const Value& step_value) {
    const int64_t step = step_value.is(Kind::kNone) ? 1 : std::clamp(step_value.integer(), -size - 1, size + 1);
    if (step == 0) throw Error("a slice's step is zero");
    const int64_t low = step > 0 ? 0 : -1;
    const int64_t high = low + size;
    const auto bound = [&](const Value& value, int64_t fallback) {
        if (value.is(Kind::kNone)) return fallback;
        return std::clamp(value.integer() + (value.integer() < 0 ? size : 0), low, high);
    };
    const int64_t first = bound(start, step > 0 ? low : high);
    const int64_t distance = bound(stop, step > 0 ? high : low) - first;
    return {first, std::max<int64_t>((distance + step - (step > 0 ? 1 : -1)) / step, 0), step};
}

}  // namespace

Value operate(Operator op, const Value& a, const Value& b) {
    switch (op) {
        case Operator::kAdd: return add(a, b);
        case Operator::kMultiply: return multiply(a, b);
        case Operator::kModulo: return a.is(Kind::kString) ? Value(format_percent(a.text(), b)) : arithmetic(op, a, b);
        case Operator::kConcatenate: {
            Text out = to_text(a);
            print(out, b);
            return out;
        }
        case Operator::kEqual: return equal(a, b);
        case Operator::kNotEqual: return !equal(a, b);
        case Operator::kLess: return less(a, b);
        case Operator::kLessEqual: return less(a, b) || equal(a, b);
        case Operator::kGreater: return less(b, a);
        case Operator::kGreaterEqual: return less(b, a) || equal(a, b);
        case Operator::kIn: return contains(b, a);
        case Operator::kNotIn: return !contains(b, a);
        default: return arithmetic(op, a, b);
    }
}

Value get_attribute(const Value& object, std::string_view name) {
    if (object.is(Kind::kUndefined)) object.reject("an object");
    if (const Builtin method = find_method(object.kind(), name)) {
        return Value::function([=](const Arguments& arguments) { return method(object, arguments); }, object);
    }
    if (object.is(Kind::kLoop)) return loop_attribute(object.loop(), name);
    if (!object.is(Kind::kDict) && !object.is(Kind::kNamespace)) return {};
    const Value* found = find_entry(object.is(Kind::kDict) ? object.entries() : object.attributes(), name);
    return found != nullptr ? *found : Value();
}

Value get_item(const Value& object, const Value& key) {
    if (object.is(Kind::kUndefined)) object.reject("an object");
    if (object.is(Kind::kDict)) {
        if (const Value* found = find_entry(object.entries(), key)) return *found;
    } else if (key.is_integer() && (object.is_array() || object.is(Kind::kString))) {
        const int64_t size = length(object);
        const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
        if (index < 0 || index >= size) return {};
        return object.is_array() ? object.items()[index] : slice(object, index, index + 1, Value::none());
    }
    return key.is(Kind::kString) ? get_attribute(object, key.view()) : Value();
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
    if (!object.is_array() && !object.is(Kind::kString)) object.reject("a list or a string");
    const Stride picked = stride(length(object), start, stop, step);
    if (object.is_array()) {
        Items items;
        for (int64_t i = 0; i < picked.count; ++i) items.push_back(object.items()[picked.first + i * picked.step]);
        return {std::move(items), object.kind()};
    }
    const CountedVector<uint32_t> offsets = character_offsets(object.view());
    if (picked.step == 1) return object.text().part(offsets[picked.first], offsets[picked.first + picked.count]);
    Text out;
    for (int64_t i = 0; i < picked.count; ++i) {
        const int64_t index = picked.first + i * picked.step;
        out.append(object.text(), offsets[index], offsets[index + 1]);
    }
    return out;
}

}  // namespace reprise::jinja
