#pragma once

#include <algorithm>
#include <string_view>

#include "server/chat/jinja/value.h"

namespace reprise::jinja {

// A filter, test or method, applied to `self`.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

struct NamedBuiltin {
    std::string_view name;
    Builtin function;
};

inline Builtin find_builtin(const auto& table, std::string_view name) {
    const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
    return found != std::end(table) ? found->function : nullptr;
}

// Each gives null for an unknown name.
Builtin find_sequence_filter(std::string_view name);
Builtin find_method(Kind kind, std::string_view name);

// Both throw for an unknown name.
Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments);
Value apply_test(std::string_view name, const Value& self, const Arguments& arguments);

// range, dict, raise_exception and strftime_now.
Entries global_functions();
// Python's dict(mapping_or_pairs, **keywords).
Entries make_entries(const Arguments& arguments);

Text join(const Items& items, const Text& separator);

}  // namespace reprise::jinja
