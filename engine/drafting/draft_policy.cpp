#include "engine/drafting/draft_policy.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "engine/cache/checkpoint.h"

namespace reprise {
namespace {

// How often a guess is taken to be right until it has been measured.
constexpr std::array kNgramPriors = {0.15, 0.35, 0.6, 0.8, 0.9, 0.95};
constexpr double kHeadPrior = 0.7;

constexpr int kFixedHeadDepth = 3;
constexpr int kMaxHeadDepth = 8;
// A reply's tail holds up to three rounds more when they run ahead.
static_assert(kTailTokens + 3 * (kMaxHeadDepth + 1) <= kMaxLog);
// Drafts are charged a little more than they cost, so that errors of measurement do not turn into losses.
constexpr double kMargin = 1.25;

size_t length_class(int match_length) {
    return std::bit_width(static_cast<unsigned>(std::min(match_length, NgramIndex::kMaxMatch))) - 2;
}

// Scores the index against each new token, whether or not its guess was offered.
void catch_up(DraftHistory& history, std::span<const Token> tokens) {
    NgramIndex& ngrams = history.ngrams;
    if (ngrams.size() == 0) ngrams.extend(tokens);
    while (ngrams.size() < std::ssize(tokens)) {
        if (ngrams.match_length() > 0) {
            HitRate& rate = history.from_ngrams[length_class(ngrams.match_length())];
            rate.fade(0.98);
            rate.add(tokens[ngrams.continuation()] == tokens[ngrams.size()] ? 1 : 0, 1);
        }
        ngrams.extend(tokens.first(ngrams.size() + 1));
    }
}

struct Offer {
    int depth = 0;
    double speedup = 1;
};

// `chance(i)` is the chance that draft i is right when those before it are.
Offer best_offer(int limit, double price, const auto& chance) {
    Offer best;
    double reached = 1;
    double tokens = 1;
    for (int depth = 1; depth <= limit; ++depth) {
        reached *= chance(depth - 1);
        tokens += reached;
        const double speedup = tokens / (1 + kMargin * price * depth);
        if (speedup > best.speedup) best = {depth, speedup};
    }
    return best;
}

}  // namespace

std::vector<Token> ngram_tokens(const Draft& draft, std::span<const Token> tokens) {
    std::vector<Token> copy(draft.from_head ? 0 : draft.depth);
    for (size_t i = 0; i < copy.size(); ++i) copy[i] = tokens[draft.source + i % (tokens.size() - draft.source)];
    return copy;
}

DraftPolicy::DraftPolicy(DraftMode mode, bool has_head) : mode_(mode), has_head_(has_head) {
    if (mode == DraftMode::kMtp && !has_head) {
        throw std::runtime_error("--draft mtp needs a model with an MTP head, and this one has none.");
    }
}

Draft DraftPolicy::choose(DraftHistory& history, std::span<const Token> tokens, int limit, const DraftPrices& prices,
                          bool head_allowed) const {
    if (mode_ == DraftMode::kOff || limit <= 0) return {};
    const int head_limit = has_head_ && head_allowed ? limit : 0;
    if (mode_ == DraftMode::kMtp) return {.depth = std::min(head_limit, kFixedHeadDepth), .from_head = true};

    catch_up(history, tokens);
    const int match = history.ngrams.match_length();
    const int source = history.ngrams.continuation();
    if (mode_ == DraftMode::kNgram) return {.depth = std::min(limit, match), .source = source};

    const Offer ngram = best_offer(match > 0 ? limit : 0, prices.ngram, [&](int i) {
        const size_t index = length_class(match + i);
        return history.from_ngrams[index].estimate(kNgramPriors[index]);
    });
    const double head_chance = history.from_head.estimate(head_rate_.estimate(kHeadPrior));
    const Offer head =
        best_offer(std::min(head_limit, kMaxHeadDepth), prices.from_head, [&](int) { return head_chance; });
    if (head.speedup > ngram.speedup) return {.depth = head.depth, .from_head = true};
    return {.depth = ngram.depth, .source = source};
}

// The head cannot be scored for free. Its failures fade while it is not used, so it is tried again now and then.
void DraftPolicy::learn(DraftHistory& history, const Draft& draft, int accepted) {
    history.from_head.fade(0.98);
    head_rate_.fade(0.998);
    if (!draft.from_head) return;
    const int trials = std::min(accepted + 1, draft.depth);
    history.from_head.add(accepted, trials);
    head_rate_.add(accepted, trials);
}

}  // namespace reprise
