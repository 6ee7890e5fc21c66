#include "server/reply/reply.h"

#include <utility>

#include "server/api_error.h"

namespace reprise {

Reply::Reply(std::unique_ptr<Generation> generation, const Tokenizer& tokenizer, const Reading& reading,
             std::vector<Token> prompt)
    : generation_(std::move(generation)),
      reader_(0, tokenizer, reading),
      usage_{.prompt_tokens = static_cast<int>(prompt.size())},
      prompt_(PromptEvent{.tokens = std::move(prompt)}) {}

std::vector<Event> Reply::wait(std::chrono::milliseconds timeout) {
    GenerationUpdate update = generation_->wait(timeout);
    std::vector<Event> events;
    for (GeneratedToken& generated : update.tokens) {
        if (prompt_) events.emplace_back(*std::exchange(prompt_, std::nullopt));
        usage_.cached_tokens = update.cached_tokens;
        events.emplace_back(reader_.read(std::move(generated), usage_));
        if (reader_.stopped()) break;  // the engine may have run on, by a number of tokens that depends on timing
    }
    if (update.finish == FinishReason::kError && !reader_.stopped()) {
        throw ApiError(Status::kInternalError, update.error);
    }
    if (update.finish || reader_.stopped()) events.emplace_back(finish(update.finish == FinishReason::kLength));
    return events;
}

FinishEvent Reply::finish(bool cut_short) {
    generation_->mark_complete();
    generation_.reset();
    FinishEvent event = reader_.finish(cut_short);
    event.usage = usage_;
    return event;
}

}  // namespace reprise
