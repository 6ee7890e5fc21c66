#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sampling/params.h"

namespace reprise {

// A vocabulary, as guides see it.
class TokenTable {
public:
    explicit TokenTable(std::vector<Token> stop_tokens) : stop_tokens_(std::move(stop_tokens)) {}

    // Gives the next id a spelling, which a reply shows unless it is that of a control token.
    void add(std::string_view spelling, bool control) {
        controls_.push_back(control || is_stop(size()));
        bytes_ += spelling;
        offsets_.push_back(bytes_.size());
    }

    [[nodiscard]] Token size() const { return static_cast<Token>(controls_.size()); }
    [[nodiscard]] std::string_view spelling(Token token) const {
        return std::string_view(bytes_).substr(offsets_[token], offsets_[token + 1] - offsets_[token]);
    }
    [[nodiscard]] bool is_control(Token token) const { return controls_[token]; }
    [[nodiscard]] bool is_stop(Token token) const { return std::ranges::count(stop_tokens_, token) > 0; }
    [[nodiscard]] const std::vector<Token>& stop_tokens() const { return stop_tokens_; }

private:
    std::vector<Token> stop_tokens_;
    std::string bytes_;
    std::vector<uint32_t> offsets_{0};
    std::vector<bool> controls_;
};

}  // namespace reprise
