#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/drafting/ngram_index.h"
#include "engine/engine.h"

namespace reprise {

struct Draft {
    int depth = 0;
    bool from_head = false;  // the model's draft head proposes the tokens; otherwise they are copied from `source` on
    int source = 0;
};

// The tokens of a draft that is copied from `tokens`. A copy may run on into itself.
std::vector<Token> copied_tokens(const Draft& draft, std::span<const Token> tokens);

// What a draft token adds to a step, in units of the time that one stream's token takes without drafts.
struct DraftPrices {
    double copied = 0;
    double from_head = 0;
};

// A success rate in which old trials fade.
class HitRate {
public:
    void add(int hits, int trials) {
        hits_ += hits;
        trials_ += trials;
    }
    void fade(double factor) {
        hits_ *= factor;
        trials_ *= factor;
    }
    // The prior counts for two trials.
    [[nodiscard]] double estimate(double prior) const { return (hits_ + 2 * prior) / (trials_ + 2); }

private:
    double hits_ = 0;
    double trials_ = 0;
};

// What is known of how well one request's tokens can be guessed.
struct DraftHistory {
    NgramIndex ngrams;
    std::array<HitRate, 6> copied;  // by the length of the match: 2, 4, 8, ... 64 or more
    HitRate from_head;
};

// Picks the source and depth of each request's drafts.
class DraftPolicy {
public:
    // Throws if the mode needs a draft head that the model lacks.
    DraftPolicy(DraftMode mode, bool has_head);

    // At most `limit` tokens to follow `tokens`, from the head only if `head_allowed` is set.
    Draft choose(DraftHistory& history, std::span<const Token> tokens, int limit, const DraftPrices& prices,
                 bool head_allowed) const;
    // Call after each decoding step, with or without drafts.
    void learn(DraftHistory& history, const Draft& draft, int accepted);

private:
    DraftMode mode_;
    bool has_head_;
    HitRate head_rate_;  // over all requests: what a new one starts from
};

}  // namespace reprise
