#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "engine/generation.h"
#include "engine/tokenizer/tokenizer.h"
#include "server/reply/events.h"
#include "server/reply/stop_strings.h"
#include "server/reply/utf8.h"

namespace reprise {

// Turns a generation's tokens into events, which do not depend on when the tokens arrive. Destroying it cancels.
class Reply {
public:
    struct Ending {
        std::span<const Token> stop_tokens;
        std::vector<std::string> stop_strings;
    };

    Reply(std::unique_ptr<Generation> generation, const Tokenizer& tokenizer, const Ending& ending, int prompt_tokens);

    // Returns as soon as there are events, or with none after `timeout`. Throws ApiError if the generation failed.
    std::vector<Event> wait(std::chrono::milliseconds timeout);
    [[nodiscard]] bool finished() const { return generation_ == nullptr; }

private:
    FinishEvent finish(bool cut_short);

    std::unique_ptr<Generation> generation_;
    const Tokenizer& tokenizer_;
    std::span<const Token> stop_tokens_;
    Utf8Decoder decoder_;
    StopStrings stop_strings_;
    size_t characters_ = 0;
    Usage usage_;
};

}  // namespace reprise
