#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/chat/jinja/text.h"

namespace reprise::jinja {

class Value;
struct Arguments;
struct Loop;

using Items = CountedVector<Value>;
using Entries = CountedVector<std::pair<Value, Value>>;  // in order of insertion
using Function = std::function<Value(const Arguments&)>;

enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kTuple,
    kGenerator,  // what select and map give: always true, and with no length
    kDict,
    kNamespace,
    kLoop,
    kFunction,
};

// A Python value. Copies share their contents, which never change, except those of a namespace or a loop.
class Value {
public:
    Value() = default;
    Value(bool flag) : kind_(Kind::kBool), integer_(flag ? 1 : 0) {}
    Value(int64_t number) : kind_(Kind::kInt), integer_(number) {}
    Value(double number) : kind_(Kind::kFloat), real_(number) {}
    Value(Text text);
    Value(Items items, Kind kind = Kind::kList);
    Value(Entries entries);
    Value(std::shared_ptr<const Loop> loop);
    Value(const char*) = delete;

    static Value none();
    // `name` is for error messages, and must outlive the value.
    static Value undefined(const std::string& name);
    // Past int64: counts as a float, but prints every digit.
    static Value large_integer(uint64_t number);
    // A string that Jinja calls safe. Adding another string to it escapes that one.
    static Value markup(Text text);
    // The interpreter owns namespaces, so that they can form no cycle of owners.
    static Value name_space(Entries& entries);
    // `held` is what the function keeps alive.
    static Value function(Function body, const Value& held);

    [[nodiscard]] Kind kind() const { return kind_; }
    [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
    [[nodiscard]] bool is_integer() const { return is(Kind::kBool) || is(Kind::kInt); }
    [[nodiscard]] bool is_number() const { return is_integer() || is(Kind::kFloat); }
    [[nodiscard]] bool is_large_integer() const { return is(Kind::kFloat) && object_; }
    [[nodiscard]] bool is_markup() const { return markup_; }
    [[nodiscard]] bool is_array() const { return is(Kind::kList) || is(Kind::kTuple); }
    [[nodiscard]] bool is_absent() const { return is(Kind::kUndefined) || is(Kind::kNone); }
    [[nodiscard]] bool truthy() const;

    // Each throws if the value is of another kind.
    [[nodiscard]] int64_t integer() const;
    [[nodiscard]] double real() const;
    [[nodiscard]] const Text& text() const;
    [[nodiscard]] std::string_view view() const { return text().view(); }
    [[nodiscard]] const Items& items() const;
    [[nodiscard]] const Entries& entries() const;
    [[nodiscard]] Entries& attributes() const;
    [[nodiscard]] const Loop& loop() const;
    [[nodiscard]] Value call(const Arguments& arguments) const;

    // Throws "expected <wanted>, got ...", or names the undefined variable.
    [[noreturn]] void reject(std::string_view wanted) const;

private:
    template <typename T>
    void hold(T contents);
    template <typename T>
    const T& contents(bool right_kind, std::string_view wanted) const;
    void nest(const Value& child);

    Kind kind_ = Kind::kUndefined;
    bool markup_ = false;
    int depth_ = 0;  // bounded, so that printing, comparing and destroying cannot overflow the stack
    union {
        int64_t integer_ = 0;
        double real_;
    };
    std::shared_ptr<const void> object_;
};

struct Loop {
    Value items;
    int64_t index = 0;
};

struct Arguments {
    Items positional;
    Entries keywords;

    // The argument at a position or of a name.
    [[nodiscard]] Value get(size_t position, std::string_view name, const Value& fallback = {}) const;
};

// The value under a key, or null.
const Value* find_entry(const Entries& entries, std::string_view key);
const Value* find_entry(const Entries& entries, const Value& key);
void set_entry(Entries& entries, const Value& key, Value value);

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);

// What a for loop would go through, as a value that has items().
Value iterate(const Value& value);
int64_t length(const Value& value);
// A mapping's keys and values, as tuples.
Items pairs(const Value& mapping);
Items values(const Entries& entries);
Items strings(std::vector<Text> texts);
// A string argument that may be left out or none.
std::optional<std::string_view> optional_view(const Value& value);

}  // namespace reprise::jinja
