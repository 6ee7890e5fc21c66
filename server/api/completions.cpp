#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/dialect.h"
#include "server/api/openai.h"

namespace reprise {
namespace {

constexpr int kDefaultMaxTokens = 16;  // OpenAI's

Prompt read_one_prompt(const Field& prompt, int vocab) {
    if (prompt && !prompt.is_string() && !prompt.is_array()) {
        prompt.refuse("must be a string or an array of token ids", "invalid_type");
    }
    if (prompt.is_array() ? prompt.length() == 0 : prompt.string().empty()) prompt.refuse("is empty");
    if (prompt.is_string()) return prompt.string();
    return prompt.integers(0, vocab - 1);
}

Prompt read_prompt(const Field& prompt, int vocab) {
    const bool list = prompt.is_array() && (prompt.item(0).is_string() || prompt.item(0).is_array());
    if (list && prompt.length() > 1) {
        prompt.refuse("holds several prompts, which is not supported: send a request for each", "unsupported_value");
    }
    return read_one_prompt(list ? prompt.item(0) : prompt, vocab);
}

class CompletionWriter final : public openai::Writer {
public:
    CompletionWriter(const Call& call, const Field& body, const ServedModel& model)
        : Writer(call, body, model, {"text_completion", "text_completion", true}) {}

private:
    void add_text(Json& choice, const openai::ChoicePart& part, bool /*streamed*/) override {
        choice["text"] = text_of(part.deltas);
    }

    [[nodiscard]] Json logprobs(const openai::ChoicePart& part) const override {
        Json names, values, tops, offsets;
        for (const TokenEvent* event : part.tokens) {
            const TokenChoice& choice = event->choice;
            names.push_back(name(choice.token));
            values.push_back(openai::finite_logprob(choice.logprob));
            offsets.push_back(event->offset);
            Json& top = tops.emplace_back();
            for (const auto& [token, logprob] : choice.top) top.emplace(name(token), openai::finite_logprob(logprob));
            top.emplace(name(choice.token), Json(values.back()));  // the chosen token is listed however unlikely
        }
        return {{"tokens", std::move(names)},
                {"token_logprobs", std::move(values)},
                {"top_logprobs", std::move(tops)},
                {"text_offset", std::move(offsets)}};
    }

    [[nodiscard]] std::string name(Token token) const { return openai::token_name(tokenizer_.name(token)); }
};

}  // namespace

Call read_completion(const Field& body, const ServedModel& model) {
    Call call = openai::read_common_fields(body, model, "cmpl-");
    call.prompt = read_prompt(body["prompt"], model.vocab());
    if (!call.options.max_tokens) call.options.max_tokens = kDefaultMaxTokens;
    if (const Field top = body["logprobs"]; top && top.text() != "false") {
        call.options.sampling.logprobs = true;
        call.options.sampling.top_logprobs = static_cast<int>(top.integer(0, kMaxTopLogprobs));
    }
    call.writer = std::make_unique<CompletionWriter>(call, body, model);
    return call;
}

}  // namespace reprise
