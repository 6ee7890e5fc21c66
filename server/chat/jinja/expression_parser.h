#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/chat/jinja/lexer.h"
#include "server/chat/jinja/syntax.h"

namespace reprise::jinja {

// Recursive descent with Jinja's precedence. The statement parser builds on it.
class ExpressionParser {
protected:
    explicit ExpressionParser(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

    [[nodiscard]] const Lexeme& peek(size_t ahead = 0) const;
    // Whether a name or symbol comes next.
    [[nodiscard]] bool sees(std::string_view text, size_t ahead = 0) const;
    bool accept(std::string_view text);
    void expect(std::string_view text);
    std::string expect_name();
    [[noreturn]] void unexpected(std::string_view wanted) const;

    // Expressions, of which several with commas between make a tuple.
    Expression parse_tuple(bool conditional = true);
    Expression parse_expression();
    // What a value can be assigned to.
    Expression parse_target();
    // One filter, after its bar.
    Expression parse_filter(Expression subject);
    // What follows an opening parenthesis, appended to `operands`.
    void parse_arguments(std::vector<Expression>& operands);

    std::vector<Lexeme> lexemes_;
    size_t position_ = 0;
    int depth_ = 0;

private:
    using Operators = std::initializer_list<std::pair<std::string_view, Operator>>;
    using Level = Expression (ExpressionParser::*)();

    std::optional<Operator> accept_any(Operators operators);
    Expression parse_binary(Operators operators, Level next);
    Expression parse_commas(Level element);
    Expression parse_one_target();
    Expression parse_or();
    Expression parse_and();
    Expression parse_not();
    Expression parse_comparison();
    Expression parse_sum();
    Expression parse_concatenation();
    Expression parse_product();
    Expression parse_power();
    Expression parse_filtered();
    Expression parse_test(Expression subject);
    Expression parse_unary();
    Expression parse_postfix(Expression object);
    Expression parse_subscript(Expression object);
    Expression parse_primary();
    Expression parse_literal();
    Expression parse_collection(Expression::Type type, std::string_view closing);
};

}  // namespace reprise::jinja
