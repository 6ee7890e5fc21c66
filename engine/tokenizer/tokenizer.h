#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/tokenizer/spec.h"

namespace reprise {

// The bytes [begin, end) of a text.
struct TextSpan {
    size_t begin = 0;
    size_t end = 0;
};

// Byte-level BPE. Safe to use from many threads.
class Tokenizer {
public:
    explicit Tokenizer(TokenizerSpec spec);
    ~Tokenizer();

    // Tokenises a raw prompt, in which added tokens count, and puts the model's leading token first.
    [[nodiscard]] std::vector<Token> encode_prompt(std::string_view text) const;

    // A token's bytes in a reply: empty for control tokens, padding, and ids past the vocabulary.
    [[nodiscard]] std::string_view text(Token token) const;
    // The same, but a control token is spelt out. For log-probabilities.
    [[nodiscard]] std::string_view name(Token token) const;

private:
    struct Tables;
    std::unique_ptr<const Tables> tables_;
};

}  // namespace reprise
