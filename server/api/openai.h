#pragma once

#include <ctime>
#include <string>
#include <string_view>

#include "server/api/dialect.h"

// What OpenAI's Chat Completions and Completions have in common.
namespace reprise::openai {

// Reads all but the prompt, the log-probability fields and the writer. Refuses options that cannot be honoured.
Call read_common_fields(const Field& body, const ServedModel& model, std::string_view id_prefix);

std::string error_json(const ApiError& error);

// A token that is part of a character is named by its bytes.
std::string token_name(std::string_view bytes);
// JSON has no infinity.
float finite_logprob(float logprob);

// Writes the envelope of a reply, and leaves its one choice to the dialect.
class Writer : public ReplyWriter {
public:
    std::string whole(std::span<const Event> events) final;
    std::string streamed(const Event& event) final;
    std::string heartbeat() final;
    std::string failure(const ApiError& error) final;

protected:
    // The "object" field's values.
    struct Objects {
        const char* whole;
        const char* chunk;
    };
    using Tokens = std::span<const TextEvent* const>;

    Writer(const Call& call, const Field& body, const ServedModel& model, Objects objects);

    // Adds the field that holds a choice's text.
    virtual void add_text(Json& choice, const std::string& text, bool streamed) = 0;
    [[nodiscard]] virtual Json logprobs(Tokens tokens) const = 0;

    const Tokenizer& tokenizer_;

private:
    Json choices(const std::string& text, Tokens tokens, const FinishEvent* finish);
    [[nodiscard]] std::string envelope(Json choices, const Usage* usage) const;

    std::string id_;
    std::string model_name_;
    std::time_t created_ = std::time(nullptr);
    const char* object_;
    bool stream_;
    bool logprobs_;
    bool include_usage_;
};

}  // namespace reprise::openai
