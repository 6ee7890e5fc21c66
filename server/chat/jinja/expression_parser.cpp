#include "server/chat/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

namespace reprise::jinja {
namespace {

using Type = Expression::Type;

Expression literal(Value value) {
    return {.value = std::move(value)};
}

Expression node(Type type, std::vector<Expression> operands, const std::string& name = {}) {
    Expression out{.type = type, .operands = std::move(operands), .name = name};
    if (type == Type::kKeyword || type == Type::kAttribute) out.value = Text(name);
    for (const Expression& operand : out.operands) out.height = std::max(out.height, operand.height + 1);
    if (out.height > kMaxRecursion / 2) throw Error("an expression is too long");
    return out;
}

// A braced list would copy whole subtrees.
template <typename... Operands>
std::vector<Expression> moved(Operands... operands) {
    std::vector<Expression> all;
    (all.push_back(std::move(operands)), ...);
    return all;
}

Expression binary(Operator op, Expression left, Expression right) {
    Expression out = node(Type::kBinary, moved(std::move(left), std::move(right)));
    out.op = op;
    return out;
}

template <typename Number>
Value number(std::string_view text) {
    Number value{};
    if (std::from_chars(text.begin(), text.end(), value).ec != std::errc()) throw Error("a number is out of range");
    return value;
}

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
    return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

bool ExpressionParser::sees(std::string_view text, size_t ahead) const {
    const Lexeme& next = peek(ahead);
    return (next.type == Lexeme::Type::kName || next.type == Lexeme::Type::kSymbol) && next.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
    const bool found = sees(text);
    if (found) ++position_;
    return found;
}

void ExpressionParser::expect(std::string_view text) {
    if (!accept(text)) unexpected("'" + std::string(text) + "'");
}

std::string ExpressionParser::expect_name() {
    if (peek().type != Lexeme::Type::kName) unexpected("a name");
    return lexemes_[position_++].text;
}

void ExpressionParser::unexpected(std::string_view wanted) const {
    std::string found = "'" + peek().text.substr(0, 64) + "'";
    if (peek().type == Lexeme::Type::kEnd) found = "the end of the template";
    if (peek().type == Lexeme::Type::kString) found = "a string";
    throw Error("expected " + std::string(wanted) + ", got " + found);
}

std::optional<Operator> ExpressionParser::accept_any(Operators operators) {
    for (const auto& [text, op] : operators) {
        if (accept(text)) return op;
    }
    return {};
}

Expression ExpressionParser::parse_binary(Operators operators, Level next) {
    Expression left = (this->*next)();
    while (const auto op = accept_any(operators)) left = binary(*op, std::move(left), (this->*next)());
    return left;
}

Expression ExpressionParser::parse_commas(Level element) {
    Expression first = (this->*element)();
    if (!sees(",")) return first;
    std::vector<Expression> items = moved(std::move(first));
    while (accept(",") && !sees(")") && !sees("}}") && !sees("%}")) items.push_back((this->*element)());
    return node(Type::kTuple, std::move(items));
}

Expression ExpressionParser::parse_tuple(bool conditional) {
    return parse_commas(conditional ? &ExpressionParser::parse_expression : &ExpressionParser::parse_or);
}

Expression ExpressionParser::parse_target() {
    return parse_commas(&ExpressionParser::parse_one_target);
}

Expression ExpressionParser::parse_one_target() {
    const Descent descent(depth_, kMaxNesting);
    if (accept("(")) {
        Expression target = parse_target();
        expect(")");
        return target;
    }
    Expression target = node(Type::kName, {}, expect_name());
    if (accept(".")) return node(Type::kAttribute, moved(std::move(target)), expect_name());
    return target;
}

Expression ExpressionParser::parse_expression() {
    const Descent descent(depth_, kMaxNesting);
    Expression value = parse_or();
    while (accept("if")) {
        std::vector<Expression> operands = moved(parse_or(), std::move(value));
        operands.push_back(accept("else") ? parse_expression() : Expression());
        value = node(Type::kConditional, std::move(operands));
    }
    return value;
}

Expression ExpressionParser::parse_or() {
    Expression left = parse_and();
    while (accept("or")) left = node(Type::kOr, moved(std::move(left), parse_and()));
    return left;
}

Expression ExpressionParser::parse_and() {
    Expression left = parse_not();
    while (accept("and")) left = node(Type::kAnd, moved(std::move(left), parse_not()));
    return left;
}

Expression ExpressionParser::parse_not() {
    if (!accept("not")) return parse_comparison();
    const Descent descent(depth_, kMaxNesting);
    return node(Type::kNot, moved(parse_not()));
}

// In a < b < c, the second comparison is a kChain on top of the first.
Expression ExpressionParser::parse_comparison() {
    using enum Operator;
    Expression left = parse_sum();
    for (bool chained = false;; chained = true) {
        auto op = accept_any({{"==", kEqual},
                              {"!=", kNotEqual},
                              {"<", kLess},
                              {"<=", kLessEqual},
                              {">", kGreater},
                              {">=", kGreaterEqual},
                              {"in", kIn}});
        if (!op && sees("not") && sees("in", 1)) {
            position_ += 2;
            op = kNotIn;
        }
        if (!op) return left;
        left = binary(*op, std::move(left), parse_sum());
        if (chained) left.type = Type::kChain;
    }
}

Expression ExpressionParser::parse_sum() {
    return parse_binary({{"+", Operator::kAdd}, {"-", Operator::kSubtract}}, &ExpressionParser::parse_concatenation);
}

Expression ExpressionParser::parse_concatenation() {
    return parse_binary({{"~", Operator::kConcatenate}}, &ExpressionParser::parse_product);
}

Expression ExpressionParser::parse_product() {
    using enum Operator;
    return parse_binary({{"*", kMultiply}, {"/", kDivide}, {"//", kFloorDivide}, {"%", kModulo}},
                        &ExpressionParser::parse_power);
}

Expression ExpressionParser::parse_power() {
    return parse_binary({{"**", Operator::kPower}}, &ExpressionParser::parse_filtered);
}

Expression ExpressionParser::parse_filtered() {
    Expression subject = parse_unary();
    while (true) {
        if (accept("|")) {
            subject = parse_filter(std::move(subject));
        } else if (accept("is")) {
            subject = parse_test(std::move(subject));
        } else {
            return subject;
        }
    }
}

Expression ExpressionParser::parse_filter(Expression subject) {
    const std::string name = expect_name();
    std::vector<Expression> operands = moved(std::move(subject));
    if (accept("(")) parse_arguments(operands);
    return node(Type::kFilter, std::move(operands), name);
}

Expression ExpressionParser::parse_test(Expression subject) {
    const bool negated = accept("not");
    const std::string name = expect_name();
    std::vector<Expression> operands = moved(std::move(subject));
    const bool bare_argument =
        peek().type == Lexeme::Type::kSymbol ? sees("[") || sees("{") : !sees("else") && !sees("or") && !sees("and");
    if (accept("(")) {
        parse_arguments(operands);
    } else if (bare_argument) {
        operands.push_back(parse_postfix(parse_primary()));
    }
    Expression test = node(Type::kTest, std::move(operands), name);
    if (negated) return node(Type::kNot, moved(std::move(test)));
    return test;
}

Expression ExpressionParser::parse_unary() {
    const bool negative = accept("-");
    if (!negative && !accept("+")) return parse_postfix(parse_primary());
    const Descent descent(depth_, kMaxNesting);
    return node(negative ? Type::kNegate : Type::kPlus, moved(parse_unary()));
}

Expression ExpressionParser::parse_postfix(Expression object) {
    while (true) {
        if (accept(".")) {
            object = peek().type == Lexeme::Type::kInteger
                         ? node(Type::kItem, moved(std::move(object), parse_literal()))
                         : node(Type::kAttribute, moved(std::move(object)), expect_name());
        } else if (accept("[")) {
            object = parse_subscript(std::move(object));
        } else if (accept("(")) {
            std::vector<Expression> operands = moved(std::move(object));
            parse_arguments(operands);
            object = node(Type::kCall, std::move(operands));
        } else {
            return object;
        }
    }
}

void ExpressionParser::parse_arguments(std::vector<Expression>& operands) {
    while (!accept(")")) {
        if (sees("=", 1)) {
            const std::string name = expect_name();
            expect("=");
            operands.push_back(node(Type::kKeyword, moved(parse_expression()), name));
        } else {
            operands.push_back(parse_expression());
        }
        if (!sees(")")) expect(",");
    }
}

Expression ExpressionParser::parse_subscript(Expression object) {
    constexpr size_t kSliceOperands = 4;
    std::vector<Expression> operands = moved(std::move(object));
    if (sees("]")) unexpected("an index");
    do {
        operands.push_back(sees(":") || sees("]") ? literal(Value::none()) : parse_expression());
    } while (operands.size() < kSliceOperands && accept(":"));
    expect("]");
    if (operands.size() == 2) return node(Type::kItem, std::move(operands));
    operands.resize(kSliceOperands, literal(Value::none()));
    return node(Type::kSlice, std::move(operands));
}

Expression ExpressionParser::parse_primary() {
    if (accept("true") || accept("True")) return literal(true);
    if (accept("false") || accept("False")) return literal(false);
    if (accept("none") || accept("None")) return literal(Value::none());
    if (accept("[")) return parse_collection(Type::kList, "]");
    if (accept("{")) return parse_collection(Type::kDict, "}");
    if (accept("(")) {
        Expression inner = sees(")") ? node(Type::kTuple, {}) : parse_tuple();
        expect(")");
        return inner;
    }
    return peek().type == Lexeme::Type::kName ? node(Type::kName, {}, expect_name()) : parse_literal();
}

Expression ExpressionParser::parse_literal() {
    if (peek().type == Lexeme::Type::kInteger) return literal(number<int64_t>(lexemes_[position_++].text));
    if (peek().type == Lexeme::Type::kFloat) return literal(number<double>(lexemes_[position_++].text));
    if (peek().type != Lexeme::Type::kString) unexpected("an expression");
    Text text;
    while (peek().type == Lexeme::Type::kString) text.append(lexemes_[position_++].text, Origin::kTemplate);
    return literal(std::move(text));
}

Expression ExpressionParser::parse_collection(Type type, std::string_view closing) {
    std::vector<Expression> operands;
    while (!accept(closing)) {
        operands.push_back(parse_expression());
        if (type == Type::kDict) {
            expect(":");
            operands.push_back(parse_expression());
        }
        if (!sees(closing)) expect(",");
    }
    return node(type, std::move(operands));
}

}  // namespace reprise::jinja
