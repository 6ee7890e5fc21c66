#include "engine/cache/prefix_tree.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

#include "platform/invariant.h"

namespace reprise {
namespace {

// With its places in its parent and among the candidates, and the overhead of each block.
constexpr size_t kNodeBytes = sizeof(PrefixNode) + 144;

// A state of the grid that is this far from the last lasting one is no guess, so that old prompts keep a coarse grid.
constexpr int kCoarseGridTokens = 2048;

void mark_used(PrefixNode& node, const CacheKey& key, uint64_t now) {
    node.last_used = now;
    node.reach = static_cast<int>(key.tokens.size());
}

size_t root_bytes(std::string_view salt) {
    return 2 * (kNodeBytes + salt.size());
}

// A log is not counted: its records take thousands of times as much of the budget.
size_t node_bytes(const PrefixNode& node) {
    return kNodeBytes + node.tokens.size() * sizeof(Token);
}

}  // namespace

PrefixNode& PrefixNode::previous_checkpoint() const {
    PrefixNode* node = parent;
    while (node->parent != nullptr && !node->state) node = node->parent;
    return *node;
}

const PrefixNode* PrefixNode::next_checkpoint() const {
    for (const PrefixNode* node = this; node->children.size() == 1;) {
        node = node->children.begin()->second.get();
        if (node->state) return node;
    }
    return nullptr;
}

// Leaf by leaf, since the nodes' own destructors would recurse as deep as the longest prompt has pages.
PrefixTree::~PrefixTree() {
    while (!candidates_.empty()) evict(*candidates_.back());
}

void PrefixTree::walk(const CacheKey& key, const std::function<void(PrefixNode&, int)>& visit) {
    const auto root = roots_.find(key.salt);
    if (root == roots_.end()) return;
    for (PrefixNode* node = &root->second; node->end() < std::ssize(key.tokens);) {
        const auto child = node->children.find(key.tokens[node->end()]);
        if (child == node->children.end()) return;
        node = child->second.get();
        const int length = common_prefix(node->tokens, key.tokens.subspan(node->start));
        visit(*node, length);
        if (length < std::ssize(node->tokens)) return;
    }
}

PrefixMatch PrefixTree::find(const CacheKey& key, uint64_t now) {
    PrefixMatch match;
    Checkpoint& best = match.progress.checkpoint;
    std::vector<const Buffer*> pages;
    PrefixNode* restored = nullptr;
    walk(key, [&](PrefixNode& node, int length) {
        mark_used(node, key, now);
        match.matched = node.start + length;
        if (node.page) {
            pages.resize(pages_for(match.matched));
            pages.back() = &node.page;
        }
        if (!recurrent_) {
            best.position = match.matched;
        } else if (node.state && match.matched == node.end()) {
            // The conversation has moved on from the earlier state.
            if (restored != nullptr) restored->kind = std::min(restored->kind, CheckpointKind::kBoundary);
            restored = &node;
            best.position = node.end();
            best.log.clear();
        } else if (!node.log.empty() && best.end() == node.start) {
            for (int i = 0; i < length && best.log.size() < kMaxLog; ++i) best.log.push_back(node.log[i]);
        }
    });

    if (restored != nullptr) {
        best.state = restored->state.as(Use::kRunning);
        // It was guessed right: prompts part so soon after it that they get no state of their own there.
        if (match.matched - restored->end() < kTailTokens) set_guess(*restored, false);
    }
    for (Buffer& record : best.log) record = record.as(Use::kRunning);
    pages.resize(std::min<size_t>(pages.size(), pages_for(best.end())));
    for (const Buffer* page : pages) match.progress.pages.push_back(page->as(Use::kRunning));
    return match;
}

void PrefixTree::touch(const CacheKey& key, uint64_t now) {
    walk(key, [&](PrefixNode& node, int /*length*/) { mark_used(node, key, now); });
}

std::vector<Checkpoint> PrefixTree::boundary_and_end_states(const CacheKey& key) {
    std::vector<Checkpoint> found;
    walk(key, [&](const PrefixNode& node, int length) {
        if (node.state && node.kind != CheckpointKind::kGrid && node.start + length == node.end()) {
            found.push_back({.position = node.end(), .state = node.state});
        }
    });
    return found;
}

void PrefixTree::insert(const CacheKey& key, std::span<const Buffer> pages, const Checkpoint& checkpoint,
                        CheckpointKind kind, uint64_t now) {
    if (checkpoint.end() == 0) return;
    invariant(checkpoint.end() <= std::ssize(key.tokens), "a checkpoint lies beyond its tokens");
    PrefixNode* node = &root_of(key.salt);
    try {
        extend(node, key, pages, checkpoint, kind, now);
    } catch (const std::bad_alloc&) {
        if (node->parent == nullptr ? node->children.empty() : useless(*node)) prune(*node);
        throw;
    }
}

PrefixNode& PrefixTree::root_of(std::string_view salt) {
    if (const auto found = roots_.find(salt); found != roots_.end()) return found->second;
    decltype(roots_) made;
    salts_.emplace(&made[std::string(salt)], salt);
    heap_bytes_ += root_bytes(salt);
    return roots_.insert(made.extract(made.begin())).position->second;
}

void PrefixTree::extend(PrefixNode*& node, const CacheKey& key, std::span<const Buffer> pages,
                        const Checkpoint& checkpoint, CheckpointKind kind, uint64_t now) {
    for (int lasting = 0; node->end() < checkpoint.end();) {
        const int start = node->end();
        const bool logged = start >= checkpoint.position;
        int end = logged ? checkpoint.end() : checkpoint.position;
        if (!pages.empty()) end = std::min(end, pages_for(start + 1) * kPageTokens);
        node = &descend(*node, key.tokens.subspan(start, end - start), pages);
        mark_used(*node, key, now);
        if (logged && node->log.empty()) {
            node->log.reserve(node->tokens.size());
            for (int i = start; i < node->end(); ++i) {
                node->log.push_back(checkpoint.log[i - checkpoint.position].as(Use::kCached));
            }
        }
        if (node->end() == checkpoint.position && checkpoint.state) {
            set_candidate(*node, true);
            node->kind = node->state ? std::max(node->kind, kind) : kind;
            const bool is_fine_grid = node->kind == CheckpointKind::kGrid && node->end() - lasting < kCoarseGridTokens;
            set_guess(*node, is_fine_grid && (!node->state || is_guess(*node)));
            if (!node->state) node->state = checkpoint.state.as(Use::kCached);
            // With no tail, a next turn that differs in the reply's last tokens needs the state before.
            if (kind == CheckpointKind::kReplyEnd && checkpoint.log.size() < kTailTokens) {
                if (PrefixNode& previous = node->previous_checkpoint(); previous.state) set_guess(previous, false);
            }
        }
        if (node->state && !is_guess(*node)) lasting = node->end();
    }
}

// Here and in `split`, all is allocated before the tree changes, so that it stays whole if memory is refused.
PrefixNode& PrefixTree::descend(PrefixNode& parent, std::span<const Token> tokens, std::span<const Buffer> pages) {
    if (const auto found = parent.children.find(tokens.front()); found != parent.children.end()) {
        PrefixNode& child = *found->second;
        const int length = common_prefix(child.tokens, tokens);
        return length == std::ssize(child.tokens) ? child : split(child, length);
    }

    if (candidates_.size() == candidates_.capacity()) candidates_.reserve(2 * candidates_.size() + 1);
    auto made = std::make_unique<PrefixNode>();
    made->parent = &parent;
    made->start = parent.end();
    made->tokens.assign(tokens.begin(), tokens.end());
    PrefixNode* child = parent.children.emplace(tokens.front(), std::move(made)).first->second.get();
    heap_bytes_ += node_bytes(*child);
    if (!pages.empty()) {
        // The fuller page also serves the earlier runs in it, which frees the copy that they held.
        const int index = child->start / kPageTokens;
        for (PrefixNode* run = child; run->end() > index * kPageTokens; run = run->parent) {
            run->page = pages[index].as(Use::kCached);
        }
    }
    set_candidate(*child, true);
    set_candidate(parent, static_cast<bool>(parent.state));
    return *child;
}

PrefixNode& PrefixTree::split(PrefixNode& node, int length) {
    auto head = std::make_unique<PrefixNode>();
    head->parent = node.parent;
    head->start = node.start;
    head->page = node.page;
    head->tokens.assign(node.tokens.begin(), node.tokens.begin() + length);
    if (!node.log.empty()) head->log.assign(node.log.begin(), node.log.begin() + length);
    std::unique_ptr<PrefixNode>& rest = head->children[node.tokens[length]];

    node.log.erase(node.log.begin(), node.log.begin() + std::ssize(head->log));
    node.tokens.erase(node.tokens.begin(), node.tokens.begin() + length);
    node.tokens.shrink_to_fit();
    heap_bytes_ += kNodeBytes;
    node.start += length;
    node.parent = head.get();

    std::unique_ptr<PrefixNode>& place = head->parent->children[head->tokens.front()];
    rest = std::move(place);
    place = std::move(head);
    return *place;
}

void PrefixTree::evict(PrefixNode& node) {
    if (node.state) {
        // The requests that this state would have served now fall to the one before.
        PrefixNode& previous = node.previous_checkpoint();
        previous.kind = std::max(previous.kind, node.kind);
        if (previous.state && !is_guess(node)) set_guess(previous, false);
        node.state = {};
        set_guess(node, false);
        if (node.log.empty()) drop_logs_after(node);
        set_candidate(node, node.children.empty());
        if (!useless(node)) return;
    }
    prune(node);
}

void PrefixTree::prune(PrefixNode& node) {
    PrefixNode* leaf = &node;
    while (leaf->parent != nullptr && (leaf == &node || useless(*leaf))) {
        PrefixNode* parent = leaf->parent;
        remove_leaf(*leaf);
        leaf = parent;
    }
    if (!leaf->children.empty()) return;
    if (leaf->parent != nullptr) {
        set_candidate(*leaf, true);
    } else {
        const auto salt = salts_.extract(leaf);
        heap_bytes_ -= root_bytes(salt.mapped());
        roots_.erase(salt.mapped());
    }
}

void PrefixTree::drop_logs_after(PrefixNode& node) {
    for (auto next = node.children.begin(); next != node.children.end();) {
        PrefixNode& child = *(next++)->second;
        if (child.log.empty()) continue;
        child.log = std::vector<Buffer>();
        if (!child.state) drop_logs_after(child);
        if (useless(child)) remove_leaf(child);
    }
}

void PrefixTree::remove_leaf(PrefixNode& leaf) {
    set_candidate(leaf, false);
    heap_bytes_ -= node_bytes(leaf);
    const Token first = leaf.tokens.front();
    leaf.parent->children.erase(first);
}

// Keys and values are of no use beyond the last position at which the recurrence can resume.
bool PrefixTree::useless(const PrefixNode& node) const {
    return recurrent_ && node.children.empty() && !node.state && node.log.empty();
}

void PrefixTree::set_candidate(PrefixNode& node, bool candidate) {
    if (candidate == (node.candidate_index >= 0)) return;
    if (candidate) {
        candidates_.push_back(&node);
        node.candidate_index = static_cast<int>(candidates_.size()) - 1;
        set_guess(node, false);
    } else {
        if (is_guess(node)) move_candidate(node, --guesses_);
        move_candidate(node, candidates_.size() - 1);
        candidates_.pop_back();
        node.candidate_index = -1;
    }
}

void PrefixTree::set_guess(PrefixNode& node, bool guess) {
    guess = guess || (recurrent_ && node.end() < kGridTokens);
    if (guess != is_guess(node)) move_candidate(node, guess ? guesses_++ : --guesses_);
}

bool PrefixTree::is_guess(const PrefixNode& node) const {
    return node.candidate_index >= 0 && std::cmp_less(node.candidate_index, guesses_);
}

void PrefixTree::move_candidate(PrefixNode& node, size_t index) {
    PrefixNode& other = *candidates_[index];
    std::swap(candidates_[node.candidate_index], candidates_[index]);
    std::swap(node.candidate_index, other.candidate_index);
}

}  // namespace reprise
