#include "server/reply/choice_reader.h"

#include <algorithm>
#include <utility>

namespace reprise {

ChoiceReader::ChoiceReader(int index, const Tokenizer& tokenizer, const Reading& reading)
    : index_(index),
      tokenizer_(tokenizer),
      stop_tokens_(reading.stop_tokens),
      parser_(reading.format, reading.stop_strings),
      reads_tags_(reading.format->opening != Opening::kAnswer || reading.format->call_form != CallForm::kNone) {}

// Some files make control tokens of the tags, and those have no text.
std::string_view ChoiceReader::bytes_of(Token token) const {
    if (std::ranges::count(stop_tokens_, token) > 0) return {};
    const std::string_view name = tokenizer_.name(token);
    const bool tag = name == kThinkOpen || name == kThinkClose || name == kCallOpen || name == kCallClose;
    return tag && reads_tags_ ? name : tokenizer_.text(token);
}

TokenEvent ChoiceReader::read(GeneratedToken generated, Usage& usage) {
    const std::string text = decoder_.push(bytes_of(generated.choice.token));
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
