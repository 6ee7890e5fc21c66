#include <array>
#include <ctime>

#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/printing.h"

namespace reprise::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // the limit of Jinja's sandbox

Value range(const Arguments& arguments) {
    const bool has_start = arguments.positional.size() > 1;
    const int64_t stop = arguments.get(has_start ? 1 : 0, "").integer();
    const int64_t step = arguments.get(2, "", int64_t{1}).integer();
    if (step == 0) throw Error("a range's step is zero");
    Items items;
    for (int64_t next = has_start ? arguments.positional[0].integer() : 0; step > 0 ? next < stop : next > stop;) {
        if (items.size() == kMaxRange) throw Error("the range is too long");
        items.emplace_back(next);
        if (__builtin_add_overflow(next, step, &next)) break;
    }
    return items;
}

Value raise_exception(const Arguments& arguments) {
    constexpr size_t kMaxMessage = 1000;
    const Value message = to_text(arguments.get(0, "message"));
    const CountedVector<uint32_t> offsets = character_offsets(message.view());
    Error error(std::string(message.view().substr(0, offsets[std::min(kMaxMessage, offsets.size() - 1)])));
    error.complete = true;
    throw Error(error);
}

Value strftime_now(const Arguments& arguments) {
    const Text format = arguments.get(0, "format").text();
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    localtime_r(&now, &local);
    std::array<char, 1024> buffer{};
    spend(buffer.size() + format.size());
    const size_t size = std::strftime(buffer.data(), buffer.size(), std::string(format.view()).c_str(), &local);
    return Text({buffer.data(), size}, format.least_trusted(0, format.size()));
}

}  // namespace

Entries make_entries(const Arguments& arguments) {
    Entries entries;
    const Value source = arguments.get(0, "");
    for (const Value list = source.is(Kind::kDict) ? Value(pairs(source)) : iterate(source);
         const Value& pair : list.items()) {
        if (pair.items().size() != 2) throw Error("a mapping is made of pairs");
        set_entry(entries, pair.items()[0], pair.items()[1]);
    }
    for (const auto& [key, value] : arguments.keywords) set_entry(entries, key, value);
    return entries;
}

Entries global_functions() {
    return {
        {Text("range"), Value::function(range, {})},
        {Text("dict"), Value::function(make_entries, {})},
        {Text("raise_exception"), Value::function(raise_exception, {})},
        {Text("strftime_now"), Value::function(strftime_now, {})},
    };
}

}  // namespace reprise::jinja
