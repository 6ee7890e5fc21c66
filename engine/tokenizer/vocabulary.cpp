#include "engine/tokenizer/vocabulary.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <random>
#include <stdexcept>

#include "engine/tokenizer/unicode.h"

namespace reprise {
namespace {

constexpr size_t kMaxBytes = size_t{1} << 28;

// Printable Latin-1 bytes spell themselves; the other 68 take the characters from U+0100 on, in order.
constexpr auto kByteOfCharacter = [] {
    std::array<int, 256 + 68> bytes{};
    bytes.fill(-1);
    int next = 256;
    for (int byte = 0; byte < 256; ++byte) {
        const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        bytes[printable ? byte : next++] = byte;
    }
    return bytes;
}();

// Appends the bytes that a spelling stands for. False if it strays from the alphabet.
bool append_unspelt(std::string& out, std::string_view spelling) {
    while (!spelling.empty()) {
        const auto [code, size] = first_character(spelling);
        if (code < 0 || code >= std::ssize(kByteOfCharacter) || kByteOfCharacter[code] < 0) return false;
        out += static_cast<char>(kByteOfCharacter[code]);
        spelling.remove_prefix(size);
    }
    return true;
}

size_t slot_count(size_t keys) {
    return std::bit_ceil(2 * keys + 1);
}

}  // namespace

Vocabulary::Vocabulary(const TokenizerSpec& spec)
    : kinds_(spec.kinds),
      seed_(std::random_device()()),
      token_slots_(slot_count(spec.tokens.size()), kNoToken),
      merge_slots_(slot_count(spec.merges.size()), -1) {
    if (spec.tokens.empty()) throw std::runtime_error("the tokenizer has no tokens");
    if (spec.kinds.size() != spec.tokens.size()) {
        throw std::runtime_error("the tokenizer has " + std::to_string(spec.tokens.size()) + " tokens but " +
                                 std::to_string(spec.kinds.size()) + " token types");
    }
    add_tokens(spec);
    add_merges(spec);
    for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = find(std::string(1, static_cast<char>(byte)));
}

void Vocabulary::add_tokens(const TokenizerSpec& spec) {
    offsets_.reserve(spec.tokens.size() + 1);
    offsets_.push_back(0);
    for (Token token = 0; token < size(); ++token) {
        const bool spelt = kind(token) == TokenKind::kNormal && append_unspelt(bytes_, spec.tokens[token]);
        if (!spelt) {
            bytes_.resize(offsets_.back());
            if (kind(token) != TokenKind::kUnused) bytes_ += spec.tokens[token];
        }
        if (bytes_.size() > kMaxBytes) throw std::runtime_error("the tokenizer's vocabulary is larger than 256 MiB");
        offsets_.push_back(static_cast<uint32_t>(bytes_.size()));
        if (spelt && !bytes(token).empty()) token_slots_[token_slot(bytes(token))] = token;
    }
    bytes_.shrink_to_fit();
}

void Vocabulary::add_merges(const TokenizerSpec& spec) {
    merges_.reserve(spec.merges.size());
    std::string joined;
    for (const auto& [left, right] : spec.merges) {
        joined.clear();
        if (!append_unspelt(joined, left)) continue;
        const size_t seam = joined.size();
        if (!append_unspelt(joined, right)) continue;
        const std::string_view word = joined;
        const Merge merge{find(word.substr(0, seam)), find(word.substr(seam)), find(word)};
        if (merge.left == kNoToken || merge.right == kNoToken || merge.result == kNoToken) continue;
        merge_slots_[merge_slot(merge.left, merge.right)] = static_cast<int32_t>(merges_.size());
        merges_.push_back(merge);
    }
}

size_t Vocabulary::token_slot(std::string_view word) const {
    for (size_t hash = XXH3_64bits_withSeed(word.data(), word.size(), seed_);; ++hash) {
        const size_t slot = hash & (token_slots_.size() - 1);
        if (token_slots_[slot] == kNoToken || bytes(token_slots_[slot]) == word) return slot;
    }
}

size_t Vocabulary::merge_slot(Token left, Token right) const {
    const std::array<Token, 2> key{left, right};
    for (size_t hash = XXH3_64bits_withSeed(key.data(), sizeof(key), seed_);; ++hash) {
        const size_t slot = hash & (merge_slots_.size() - 1);
        const int32_t rank = merge_slots_[slot];
        if (rank < 0 || (merges_[rank].left == left && merges_[rank].right == right)) return slot;
    }
}

}  // namespace reprise
