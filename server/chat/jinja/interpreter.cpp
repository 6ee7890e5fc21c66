#include "server/chat/jinja/interpreter.h"

#include <algorithm>
#include <deque>

#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/printing.h"

namespace reprise::jinja {
namespace {

// Names point into the program or the variables, which both outlive a rendering.
struct Scope {
    std::shared_ptr<Scope> parent;
    CountedVector<std::pair<std::string_view, Value>> variables;

    Value* find(std::string_view name) {
        spend((variables.size() + 1) * (1 + name.size() / kBytesPerStep) / 8);
        const auto found = std::ranges::find(variables, name, [](const auto& variable) { return variable.first; });
        return found != variables.end() ? &found->second : nullptr;
    }

    void set(std::string_view name, Value value) {
        if (Value* found = find(name)) {
            *found = std::move(value);
        } else {
            variables.emplace_back(name, std::move(value));
        }
    }
};

using ScopePtr = std::shared_ptr<Scope>;

ScopePtr nested_in(ScopePtr parent) {
    return std::allocate_shared<Scope>(Counted<Scope>(), Scope{.parent = std::move(parent)});
}

enum class Flow : uint8_t { kNext, kBreak, kContinue };

class Interpreter {
public:
    Text run(const Block& program, const Entries& variables) {
        const Entries functions = global_functions();
        const ScopePtr globals = nested_in(nullptr);
        for (const auto& [name, value] : functions) globals->set(name.view(), value);
        globals->set("namespace",
                     Value::function([this](const Arguments& arguments) { return make_namespace(arguments); }, {}));
        for (const auto& [name, value] : variables) globals->set(name.view(), value);
        return capture(program, nested_in(globals));
    }

private:
    Value make_namespace(const Arguments& arguments) {
        return Value::name_space(namespaces_.emplace_back(make_entries(arguments)));
    }

    Text capture(const Block& block, const ScopePtr& scope) {
        Text out;
        execute(block, scope, out);
        return out;
    }

    Flow execute(const Block& block, const ScopePtr& scope, Text& out) {
        const Descent descent(depth_, kMaxRecursion);
        for (const Statement& statement : block) {
            try {
                spend(1);
                if (const Flow flow = execute(statement, scope, out); flow != Flow::kNext) return flow;
            } catch (const Error& error) {
                if (error.complete) throw;
                throw Error(error.what(), statement.line);
            }
        }
        return Flow::kNext;
    }

    Flow execute(const Statement& statement, const ScopePtr& scope, Text& out) {
        using enum Statement::Type;
        switch (statement.type) {
            case kPrint: print(out, value_of(statement, scope)); break;
            case kIf:
                return execute(evaluate(statement.value, scope).truthy() ? statement.body : statement.otherwise, scope,
                               out);
            case kFor: return run_loop(statement, scope, out);
            case kSet: assign(statement.target, value_of(statement, scope), scope); break;
            case kScope: return execute(statement.body, nested_in(scope), out);
            case kMacro: assign(statement.target, make_macro(statement, scope), scope); break;
            case kCall: {
                Arguments arguments = arguments_of(statement.value, scope);
                arguments.keywords.emplace_back(Text("caller"), make_macro(statement, scope));
                print(out, evaluate(statement.value.operands[0], scope).call(arguments));
                break;
            }
            case kBreak: return Flow::kBreak;
            case kContinue: return Flow::kContinue;
        }
        return Flow::kNext;
    }

    // The value to print or set. In its block form, the statement's expression starts from the body's output.
    Value value_of(const Statement& statement, const ScopePtr& scope) {
        block_output_ = statement.body.empty() ? empty_ : Value(capture(statement.body, nested_in(scope)));
        return evaluate(statement.value, scope);
    }

    Flow run_loop(const Statement& statement, const ScopePtr& scope, Text& out) {
        const auto scope_with = [&](const Value& item) {
            ScopePtr inner = nested_in(scope);
            assign(statement.target, item, inner);
            return inner;
        };
        const auto loop = std::make_shared<Loop>(Loop{iterate(evaluate(statement.value, scope))});
        if (statement.condition.type != Expression::Type::kLiteral || !statement.condition.value.truthy()) {
            Items kept;
            for (const Value& item : loop->items.items()) {
                if (evaluate(statement.condition, scope_with(item)).truthy()) kept.push_back(item);
            }
            loop->items = std::move(kept);
        }
        const Value loop_value(loop);
        const Items& items = loop->items.items();
        bool finished_one = false;  // Jinja runs the else block unless some pass reached the end of the body
        for (int64_t index = 0; index < std::ssize(items); ++index) {
            loop->index = index;
            const ScopePtr inner = scope_with(items[index]);
            inner->set("loop", loop_value);
            const Flow flow = execute(statement.body, inner, out);
            if (flow == Flow::kBreak) break;
            finished_one = finished_one || flow == Flow::kNext;
        }
        return finished_one ? Flow::kNext : execute(statement.otherwise, nested_in(scope), out);
    }

    void assign(const Expression& target, const Value& value, const ScopePtr& scope) {
        spend(1);
        if (target.type == Expression::Type::kName) {
            scope->set(target.name, value);
        } else if (target.type == Expression::Type::kAttribute) {
            set_entry(evaluate(target.operands[0], scope).attributes(), target.value, value);
        } else {
            const Value list = iterate(value);
            if (list.items().size() != target.operands.size()) {
                throw Error("expected " + std::to_string(target.operands.size()) + " values to unpack, got " +
                            std::to_string(list.items().size()));
            }
            for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], list.items()[i], scope);
        }
    }

    // The interpreter keeps a macro's scope alive. Were the macro to own it, each would own the other.
    Value make_macro(const Statement& macro, const ScopePtr& scope) {
        const ScopePtr* closure = &closures_.emplace_back(scope);
        return Value::function(
            [this, &macro, closure](const Arguments& arguments) { return call_macro(macro, *closure, arguments); }, {});
    }

    Value call_macro(const Statement& macro, const ScopePtr& closure, const Arguments& arguments) {
        const ScopePtr scope = nested_in(closure);
        Entries unused = arguments.keywords;
        const auto take_keyword = [&](std::string_view name) {
            const Value* found = find_entry(arguments.keywords, name);
            std::erase_if(unused, [&](const auto& keyword) { return keyword.first.view() == name; });
            return found;
        };
        auto positional = arguments.positional.begin();
        for (const Expression& parameter : macro.parameters) {
            const Value* given =
                positional != arguments.positional.end() ? &*positional++ : take_keyword(parameter.name);
            if (given != nullptr) {
                scope->set(parameter.name, *given);
            } else {
                scope->set(parameter.name, parameter.operands.empty() ? Value::undefined(parameter.name)
                                                                      : evaluate(parameter.operands[0], scope));
            }
        }
        if (macro.takes_extras) {
            if (const Value* caller = take_keyword("caller")) scope->set("caller", *caller);
            scope->set("varargs", Value(Items(positional, arguments.positional.end()), Kind::kTuple));
            scope->set("kwargs", std::move(unused));
        } else if (positional != arguments.positional.end() || !unused.empty()) {
            throw Error("the macro '" + macro.target.name + "' is given an argument that it does not take");
        }
        return capture(macro.body, scope);
    }

    // Every operand after the first.
    Arguments arguments_of(const Expression& call, const ScopePtr& scope) {
        Arguments arguments;
        for (size_t i = 1; i < call.operands.size(); ++i) {
            const Expression& operand = call.operands[i];
            if (operand.type == Expression::Type::kKeyword) {
                arguments.keywords.emplace_back(operand.value, evaluate(operand, scope));
            } else {
                arguments.positional.push_back(evaluate(operand, scope));
            }
        }
        return arguments;
    }

    static Value look_up(const std::string& name, const ScopePtr& innermost) {
        for (Scope* scope = innermost.get(); scope != nullptr; scope = scope->parent.get()) {
            spend(1);
            if (const Value* found = scope->find(name)) return *found;
        }
        return Value::undefined(name);
    }

    Value make_collection(const Expression& expression, const ScopePtr& scope) {
        Items items;
        for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
        if (expression.type == Expression::Type::kList) return items;
        if (expression.type == Expression::Type::kTuple) return {std::move(items), Kind::kTuple};
        Entries entries;
        for (size_t i = 0; i < items.size(); i += 2) set_entry(entries, items[i], items[i + 1]);
        return entries;
    }

    // Leaves the right side in `right`, for the next link of a chain of comparisons.
    Value evaluate_binary(const Expression& expression, const ScopePtr& scope, Value& right) {
        const Descent descent(depth_, kMaxRecursion);
        Value left;
        if (expression.type == Expression::Type::kBinary) {
            left = evaluate(expression.operands[0], scope);
        } else if (!evaluate_binary(expression.operands[0], scope, left).truthy()) {
            return false;
        }
        right = evaluate(expression.operands[1], scope);
        return operate(expression.op, left, right);
    }

    Value evaluate(const Expression& expression, const ScopePtr& scope) {
        using enum Expression::Type;
        spend(1);
        switch (expression.type) {
            case kLiteral: return expression.value;
            case kName: return look_up(expression.name, scope);
            case kBlock: return std::exchange(block_output_, {});
            case kList:
            case kTuple:
            case kDict: {
                const Descent descent(depth_, kMaxRecursion);
                return make_collection(expression, scope);
            }
            case kBinary:
            case kChain: {
                Value right;
                return evaluate_binary(expression, scope, right);
            }
            default: {
                const Descent descent(depth_, kMaxRecursion);
                return evaluate_from_first(expression, scope);
            }
        }
    }

    // The expressions that always begin by evaluating their first operand.
    Value evaluate_from_first(const Expression& expression, const ScopePtr& scope) {
        using enum Expression::Type;
        const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
        Value first = operand(0);
        switch (expression.type) {
            case kAttribute: {
                Value value = get_attribute(first, expression.name);
                return value.is(Kind::kUndefined) ? Value::undefined(expression.name) : value;
            }
            case kItem: return get_item(first, operand(1));
            case kSlice: return slice(first, operand(1), operand(2), operand(3));
            case kCall: return first.call(arguments_of(expression, scope));
            case kFilter: return apply_filter(expression.name, first, arguments_of(expression, scope));
            case kTest: return apply_test(expression.name, first, arguments_of(expression, scope));
            case kNot: return !first.truthy();
            case kNegate:
                return first.is_integer() ? operate(Operator::kSubtract, int64_t{0}, first) : Value(-first.real());
            case kPlus: return first.is_integer() ? Value(first.integer()) : Value(first.real());
            case kAnd: return first.truthy() ? operand(1) : first;
            case kOr: return first.truthy() ? first : operand(1);
            case kConditional: return operand(first.truthy() ? 1 : 2);
            default: return first;
        }
    }

    std::deque<Entries, Counted<Entries>> namespaces_;
    std::deque<ScopePtr, Counted<ScopePtr>> closures_;
    Value empty_ = Text();
    Value block_output_;
    int depth_ = 0;
};

}  // namespace

Text render(const Block& program, const Entries& variables) {
    return Interpreter().run(program, variables);
}

}  // namespace reprise::jinja
