#include "server/reply/reply.h"

#include <algorithm>
#include <utility>

#include "server/api_error.h"

namespace reprise {

Reply::Reply(std::unique_ptr<Generation> generation, const Tokenizer& tokenizer, const Ending& ending,
             int prompt_tokens)
    : generation_(std::move(generation)),
      tokenizer_(tokenizer),
      stop_tokens_(ending.stop_tokens),
      stop_strings_(ending.stop_strings),
      usage_{.prompt_tokens = prompt_tokens} {}

std::vector<Event> Reply::wait(std::chrono::milliseconds timeout) {
    GenerationUpdate update = generation_->wait(timeout);
    std::vector<Event> events;
    for (GeneratedToken& generated : update.tokens) {
        usage_.cached_tokens = update.cached_tokens;
        usage_.completion_tokens += 1;
        usage_.accepted_drafts += generated.drafted ? 1 : 0;
        const Token token = generated.choice.token;
        const std::string text =
            decoder_.push(std::ranges::count(stop_tokens_, token) > 0 ? "" : tokenizer_.text(token));
        events.emplace_back(TextEvent{stop_strings_.push(text), std::move(generated.choice), characters_});
        characters_ += count_characters(text);
        if (stop_strings_.stopped()) break;  // the engine may have run on, by a number of tokens that depends on timing
    }
    if (update.finish == FinishReason::kError && !stop_strings_.stopped()) {
        throw ApiError(Status::kInternalError, update.error);
    }
    if (update.finish || stop_strings_.stopped()) events.emplace_back(finish(update.finish == FinishReason::kLength));
    return events;
}

FinishEvent Reply::finish(bool cut_short) {
    generation_->mark_complete();
    generation_.reset();
    std::string text = stop_strings_.push(decoder_.finish());
    text += stop_strings_.finish();
    return {text, cut_short && !stop_strings_.stopped(), usage_};
}

}  // namespace reprise
