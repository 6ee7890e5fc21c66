#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "engine/generation.h"
#include "engine/tokenizer/tokenizer.h"
#include "server/reply/choice_reader.h"
#include "server/reply/events.h"

namespace reprise {

// Turns a generation's tokens into events, which do not depend on when the tokens arrive. Destroying it cancels.
class Reply {
public:
    Reply(std::unique_ptr<Generation> generation, const Tokenizer& tokenizer, const Reading& reading,
          std::vector<Token> prompt);

    // Returns as soon as there are events, or with none after `timeout`. Throws ApiError if the generation failed.
    std::vector<Event> wait(std::chrono::milliseconds timeout);
    [[nodiscard]] bool finished() const { return generation_ == nullptr; }
    // So far.
    [[nodiscard]] const Usage& usage() const { return usage_; }

private:
    FinishEvent finish(bool cut_short);

    std::unique_ptr<Generation> generation_;
    ChoiceReader reader_;
    Usage usage_;
    std::optional<PromptEvent> prompt_;  // until it is sent
};

}  // namespace reprise
