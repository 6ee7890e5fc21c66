#include "server/reply/choice_reader.h"

#include <algorithm>
#include <utility>

namespace reprise {

ChoiceReader::ChoiceReader(int index, const Tokenizer& tokenizer, const Reading& reading)
    : index_(index), tokenizer_(tokenizer), stop_tokens_(reading.stop_tokens), stop_strings_(reading.stop_strings) {}

TokenEvent ChoiceReader::read(GeneratedToken generated, Usage& usage) {
    usage.completion_tokens += 1;
    usage.accepted_drafts += generated.drafted ? 1 : 0;
    const Token token = generated.choice.token;
    const std::string text = decoder_.push(std::ranges::count(stop_tokens_, token) > 0 ? "" : tokenizer_.text(token));
    TokenEvent event{.index = index_, .choice = std::move(generated.choice), .offset = characters_};
    append(event.deltas, Delta::Kind::kText, stop_strings_.push(text));
    characters_ += count_characters(text);
    return event;
}

FinishEvent ChoiceReader::finish(bool cut_short) {
    FinishEvent event{.index = index_};
    append(event.deltas, Delta::Kind::kText, stop_strings_.push(decoder_.finish()));
    append(event.deltas, Delta::Kind::kText, stop_strings_.finish());
    event.reason = stopped() ? Finish::kStopString : cut_short ? Finish::kLength : Finish::kEndOfTurn;
    return event;
}

}  // namespace reprise
