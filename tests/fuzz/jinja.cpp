// The input is a chat template.

#include "server/chat/jinja/interpreter.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

using namespace jinja;

Value text(std::string_view bytes) {
    return Text(bytes, Origin::kMessage);
}

Value object(std::initializer_list<std::pair<const char*, Value>> fields) {
    Entries entries;
    for (const auto& [key, value] : fields) entries.emplace_back(text(key), value);
    return entries;
}

// A conversation, and the names that tests/e2e/templates/cases.txt uses.
Value variables() {
    const Value words = text(" a  aaa\n\nb é😀<think>'\"\n");
    const Value data = object({{"n", Value::none()},
                               {"items", Items{int64_t{1}, -2.5, true}},
                               {"big", Value::large_integer(UINT64_MAX)},
                               {"é", object({{"quote", words}})},
                               {"empty", object({})}});
    const Value tools = Items{
        object({{"type", text("function")}, {"function", object({{"name", text("look")}, {"arguments", data}})}})};
    const auto message = [&](const char* role) { return object({{"role", text(role)}, {"content", words}}); };
    const auto person = [](const char* name, int64_t age, const Value& pet) {
        return object({{"name", text(name)}, {"age", age}, {"pet", pet}});
    };
    const Value call = object({{"role", text("assistant")}, {"content", Value::none()}, {"tool_calls", tools}});
    return object({{"messages", Items{message("system"), message("user"), call, message("tool"), message("user")}},
                   {"tools", tools},
                   {"add_generation_prompt", true},
                   {"text", words},
                   {"data", data},
                   {"floats", Items{0.0, 2.675, 5e-324, 1e22}},
                   {"people", Items{person("Ada", 9, object({{"kind", text("cat")}})), person("Bo", 3, object({}))}}});
}

}  // namespace

bool accepts(std::string_view input) try {
    reset_budget();
    const Block program = parse(input);
    // With little of the budget left, only work that escapes it can reach libFuzzer's limits of time and memory.
    reset_budget();
    spend(kMaxSteps - 100'000);
    const Lease taken(kMaxMemory - (size_t{4} << 20));
    std::ignore = render(program, variables().entries());
    return true;
} catch (const Error&) {
    return false;
}

}  // namespace reprise::fuzz
