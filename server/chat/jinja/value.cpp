#include "server/chat/jinja/value.h"

#include <algorithm>
#include <array>

namespace reprise::jinja {
namespace {

constexpr size_t kObjectBytes = 160;  // a shared object's headers and bookkeeping, roughly
constexpr size_t kObjectSteps = 4;

// A pointer that owns nothing.
std::shared_ptr<const void> borrow(const void* object) {
    return {std::shared_ptr<const void>(), object};
}

bool same_bytes(std::string_view a, std::string_view b) {
    if (a.size() != b.size()) return false;
    if (a.size() >= kBytesPerStep) spend(a.size() / kBytesPerStep);
    return a == b;
}

bool same_entries(const Entries& a, const Entries& b) {
    return a.size() == b.size() && std::ranges::all_of(a, [&](const auto& entry) {
               const Value* other = find_entry(b, entry.first);
               return other != nullptr && equal(entry.second, *other);
           });
}

}  // namespace

template <typename T>
void Value::hold(T contents) {
    spend(kObjectSteps);
    const auto held = std::make_shared<std::pair<T, Lease>>(std::move(contents), Lease(kObjectBytes));
    object_ = std::shared_ptr<const void>(held, &held->first);
}

template <typename T>
const T& Value::contents(bool right_kind, std::string_view wanted) const {
    if (!right_kind) reject(wanted);
    return *static_cast<const T*>(object_.get());
}

void Value::nest(const Value& child) {
    if (child.depth_ >= kMaxNesting) throw Error("a value is nested too deeply");
    depth_ = std::max(depth_, child.depth_ + 1);
}

Value::Value(Text text) : kind_(Kind::kString) {
    hold(std::move(text));
}

Value::Value(Items items, Kind kind) : kind_(kind) {
    if (items.size() > kMaxItems) throw Error("the list is too long");
    for (const Value& item : items) nest(item);
    hold(std::move(items));
}

Value::Value(Entries entries) : kind_(Kind::kDict) {
    for (const auto& [key, value] : entries) {
        nest(key);
        nest(value);
    }
    hold(std::move(entries));
}

Value::Value(std::shared_ptr<const Loop> loop) : kind_(Kind::kLoop) {
    nest(loop->items);
    object_ = std::move(loop);
}

Value Value::none() {
    Value value;
    value.kind_ = Kind::kNone;
    return value;
}

Value Value::undefined(const std::string& name) {
    Value value;
    value.object_ = borrow(&name);
    return value;
}

Value Value::large_integer(uint64_t number) {
    Value value(static_cast<double>(number));
    value.hold(Text(std::to_string(number), Origin::kVariable));
    return value;
}

Value Value::markup(Text text) {
    Value value(std::move(text));
    value.markup_ = true;
    return value;
}

Value Value::name_space(Entries& entries) {
    Value value;
    value.kind_ = Kind::kNamespace;
    value.object_ = borrow(&entries);
    return value;
}

Value Value::function(Function body, const Value& held) {
    Value value;
    value.kind_ = Kind::kFunction;
    value.nest(held);
    value.hold(std::move(body));
    return value;
}

bool Value::truthy() const {
    if (is_absent()) return false;
    if (is_number()) return real() != 0;
    if (is(Kind::kString)) return text().size() > 0;
    return is_array() || is(Kind::kDict) ? length(*this) > 0 : true;
}

int64_t Value::integer() const {
    if (!is_integer()) reject("an integer");
    return integer_;
}

double Value::real() const {
    if (!is_number()) reject("a number");
    return is_integer() ? static_cast<double>(integer_) : real_;
}

const Text& Value::text() const {
    return contents<Text>(is(Kind::kString) || is_large_integer(), "a string");
}

const Items& Value::items() const {
    return contents<Items>(is_array() || is(Kind::kGenerator), "a list");
}

const Entries& Value::entries() const {
    return contents<Entries>(is(Kind::kDict), "a mapping");
}

Entries& Value::attributes() const {
    return const_cast<Entries&>(contents<Entries>(is(Kind::kNamespace), "a namespace"));
}

const Loop& Value::loop() const {
    return contents<Loop>(is(Kind::kLoop), "a loop");
}

Value Value::call(const Arguments& arguments) const {
    return contents<Function>(is(Kind::kFunction), "a function")(arguments);
}

void Value::reject(std::string_view wanted) const {
    static constexpr std::array kNames{"an undefined value", "none",   "a boolean", "an integer",  "a float",
                                       "a string",           "a list", "a tuple",   "a generator", "a mapping",
                                       "a namespace",        "a loop", "a function"};
    if (is(Kind::kUndefined) && object_)
        throw Error("'" + *static_cast<const std::string*>(object_.get()) + "' is undefined");
    throw Error("expected " + std::string(wanted) + ", got " + kNames.at(static_cast<size_t>(kind_)));
}

Value Arguments::get(size_t position, std::string_view name, const Value& fallback) const {
    if (position < positional.size()) return positional[position];
    const Value* named = find_entry(keywords, name);
    return named != nullptr ? *named : fallback;
}

const Value* find_entry(const Entries& entries, std::string_view key) {
    spend(entries.size() / 4);
    for (const auto& [name, value] : entries) {
        if (name.is(Kind::kString) && same_bytes(name.view(), key)) return &value;
    }
    return nullptr;
}

const Value* find_entry(const Entries& entries, const Value& key) {
    if (key.is(Kind::kString)) return find_entry(entries, key.view());
    for (const auto& [name, value] : entries) {
        if (equal(name, key)) return &value;
    }
    return nullptr;
}

void set_entry(Entries& entries, const Value& key, Value value) {
    if (const Value* found = find_entry(entries, key)) {
        *const_cast<Value*>(found) = std::move(value);
    } else {
        entries.emplace_back(key, std::move(value));
    }
}

bool equal(const Value& a, const Value& b) {
    spend(1);
    if (a.is_integer() && b.is_integer()) return a.integer() == b.integer();
    if (a.is_number() && b.is_number()) return a.real() == b.real();
    if (a.kind() != b.kind()) return false;
    if (a.is(Kind::kString)) return same_bytes(a.view(), b.view());
    if (a.is_array()) return std::ranges::equal(a.items(), b.items(), equal);
    if (a.is(Kind::kDict)) return same_entries(a.entries(), b.entries());
    if (a.is(Kind::kNamespace)) return &a.attributes() == &b.attributes();
    return a.is_absent();
}

bool less(const Value& a, const Value& b) {
    spend(1);
    if (a.is_integer() && b.is_integer()) return a.integer() < b.integer();
    if (a.is(Kind::kString)) {
        spend(std::min(a.view().size(), b.view().size()) / kBytesPerStep);
        return a.view() < b.view();
    }
    if (!a.is_array()) return a.real() < b.real();
    const auto [left, right] = std::ranges::mismatch(a.items(), b.items(), equal);
    return right != b.items().end() && (left == a.items().end() || less(*left, *right));
}

Value iterate(const Value& value) {
    if (value.is_array() || value.is(Kind::kGenerator)) return value;
    Items items;
    if (value.is(Kind::kDict)) {
        for (const auto& entry : value.entries()) items.push_back(entry.first);
    } else if (value.is(Kind::kString)) {
        const CountedVector<uint32_t> offsets = character_offsets(value.view());
        for (size_t i = 1; i < std::min(offsets.size(), kMaxItems + 2); ++i) {
            items.emplace_back(value.text().part(offsets[i - 1], offsets[i]));
        }
    } else if (!value.is(Kind::kUndefined)) {
        value.reject("something to iterate over");
    }
    return items;
}

int64_t length(const Value& value) {
    if (value.is_array()) return std::ssize(value.items());
    if (value.is(Kind::kDict)) return std::ssize(value.entries());
    if (value.is(Kind::kString)) return static_cast<int64_t>(count_characters(value.view()));
    if (value.is(Kind::kLoop)) return std::ssize(value.loop().items.items());
    if (!value.is(Kind::kUndefined)) value.reject("something with a length");
    return 0;
}

Items pairs(const Value& mapping) {
    Items items;
    for (const auto& [key, value] : mapping.entries()) items.emplace_back(Items{key, value}, Kind::kTuple);
    return items;
}

Items values(const Entries& entries) {
    Items items;
    for (const auto& entry : entries) items.push_back(entry.second);
    return items;
}

Items strings(std::vector<Text> texts) {
    return {std::make_move_iterator(texts.begin()), std::make_move_iterator(texts.end())};
}

std::optional<std::string_view> optional_view(const Value& value) {
    return value.is_absent() ? std::nullopt : std::optional(value.view());
}

}  // namespace reprise::jinja
