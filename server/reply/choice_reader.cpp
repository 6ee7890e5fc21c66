#include "server/reply/choice_reader.h"

#include <algorithm>
#include <utility>

namespace reprise {

std::string_view shown_text(const Tokenizer& tokenizer, Token token) {
    const std::string_view name = tokenizer.name(token);
    const bool tag = name == kThinkOpen || name == kThinkClose || name == kCallOpen || name == kCallClose;
    return tag ? name : tokenizer.text(token);
}

ChoiceReader::ChoiceReader(int index, const Tokenizer& tokenizer, const Reading& reading)
    : index_(index),
      tokenizer_(tokenizer),
      stop_tokens_(reading.stop_tokens),
      parser_(reading.format, reading.stop_strings) {}

TokenEvent ChoiceReader::read(GeneratedToken generated, Usage& usage) {
    const Token token = generated.choice.token;
    const std::string text =
        decoder_.push(std::ranges::count(stop_tokens_, token) > 0 ? "" : shown_text(tokenizer_, token));
    TokenEvent event{.index = index_, .choice = std::move(generated.choice), .offset = characters_};
    const bool was_reasoning = parser_.in_reasoning();
    parser_.push(text, event.deltas);
    characters_ += count_characters(text);
    usage.completion_tokens += 1;
    usage.reasoning_tokens += was_reasoning || parser_.in_reasoning() ? 1 : 0;
    usage.accepted_drafts += generated.drafted ? 1 : 0;
    return event;
}

FinishEvent ChoiceReader::finish(bool cut_short) {
    FinishEvent event{.index = index_};
    parser_.push(decoder_.finish(), event.deltas);
    event.reason = parser_.finish(cut_short, event.deltas);
    event.stop_string = parser_.stop_string();
    return event;
}

}  // namespace reprise
