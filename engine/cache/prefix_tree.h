#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/cache/checkpoint.h"

namespace reprise {

// A run of tokens within one page, if the model has pages. Runs also end where prompts part, at each state, and at both
// ends of a log.
struct PrefixNode {
    PrefixNode* parent = nullptr;
    std::map<Token, std::unique_ptr<PrefixNode>> children;  // by first token
    int start = 0;
    std::vector<Token> tokens;
    Buffer page;              // valid from the start of the page to `end()`
    std::vector<Buffer> log;  // empty, or a record for each token, which go on from the parent's state or log
    Buffer state;             // at `end()`
    CheckpointKind kind = CheckpointKind::kGrid;
    int reach = 0;  // the length of the conversation that used it last
    uint64_t last_used = 0;
    int candidate_index = -1;

    [[nodiscard]] int end() const { return start + static_cast<int>(tokens.size()); }
    // The nearest node above that holds a state, or else the root.
    [[nodiscard]] PrefixNode& previous_checkpoint() const;
    // The nearest node below that holds a state. Null if conversations part or end before that.
    [[nodiscard]] const PrefixNode* next_checkpoint() const;
};

struct PrefixMatch {
    int matched = 0;    // tokens that were seen before
    Progress progress;  // the furthest that can be resumed within them
};

// Everything that is cached in memory, by the tokens that led to it. Sequences hold their own references to the
// buffers they use, so any node may go at any time.
class PrefixTree {
public:
    explicit PrefixTree(bool recurrent) : recurrent_(recurrent) {}
    PrefixTree(const PrefixTree&) = delete;
    PrefixTree& operator=(const PrefixTree&) = delete;
    ~PrefixTree();

    // Also marks the matching nodes as used.
    PrefixMatch find(const CacheKey& key, uint64_t now);
    void touch(const CacheKey& key, uint64_t now);
    void insert(const CacheKey& key, std::span<const Buffer> pages, const Checkpoint& checkpoint, CheckpointKind kind,
                uint64_t now);
    // The states along `key` that are not just part of the grid, the earliest first.
    std::vector<Checkpoint> boundary_and_end_states(const CacheKey& key);

    // The nodes that can be evicted: leaves, and those with a state.
    [[nodiscard]] std::span<PrefixNode* const> candidates() const { return candidates_; }
    // The candidates that are unlikely to save much: most of the grid, and all in a conversation's first kGridTokens.
    [[nodiscard]] std::span<PrefixNode* const> guesses() const { return candidates().first(guesses_); }
    // Drops the node's state, or the leaf if it has none, and whatever is useless without that.
    void evict(PrefixNode& node);

    // What its nodes, tokens and salts take.
    [[nodiscard]] size_t heap_bytes() const { return heap_bytes_; }

private:
    // Calls `visit` with each node along `key`, and how many of its tokens match.
    void walk(const CacheKey& key, const std::function<void(PrefixNode&, int)>& visit);
    PrefixNode& root_of(std::string_view salt);
    // Moves `node` down to the checkpoint's end. If memory is refused, it is the last that was reached.
    void extend(PrefixNode*& node, const CacheKey& key, std::span<const Buffer> pages, const Checkpoint& checkpoint,
                CheckpointKind kind, uint64_t now);
    // Removes a leaf or an empty root, and whatever is useless without it.
    void prune(PrefixNode& node);
    // The child of `parent` that begins `tokens` and goes no further than they agree, made if need be.
    PrefixNode& descend(PrefixNode& parent, std::span<const Token> tokens, std::span<const Buffer> pages);
    PrefixNode& split(PrefixNode& node, int length);
    void drop_logs_after(PrefixNode& node);
    void remove_leaf(PrefixNode& leaf);
    void set_candidate(PrefixNode& node, bool candidate);
    // For a candidate. One in the first kGridTokens is a guess in any case.
    void set_guess(PrefixNode& node, bool guess);
    [[nodiscard]] bool is_guess(const PrefixNode& node) const;
    void move_candidate(PrefixNode& node, size_t index);
    [[nodiscard]] bool useless(const PrefixNode& node) const;

    bool recurrent_;
    std::map<std::string, PrefixNode, std::less<>> roots_;  // by salt
    std::map<const PrefixNode*, std::string> salts_;        // by root
    std::vector<PrefixNode*> candidates_;                   // the guesses first
    size_t guesses_ = 0;
    size_t heap_bytes_ = 0;
};

}  // namespace reprise
