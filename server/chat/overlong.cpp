#include "server/chat/overlong.h"

#include <string_view>

#include "server/reply/tags.h"

namespace reprise {
namespace {

constexpr size_t kSuspectBytesPerToken = 8;
// The tokenizer makes passes over a whole text before it counts.
constexpr size_t kPieceBytes = size_t{64} << 10;

// Templates may drop the reasoning of earlier turns, and the space around any text.
std::string_view sure_to_be_rendered(const Message& message) {
    const std::string_view text = message.text;
    const size_t reasoning = message.role == Role::kAssistant ? text.rfind(kThinkClose) : std::string_view::npos;
    return trim(reasoning == std::string_view::npos ? text : text.substr(reasoning + kThinkClose.size()));
}

}  // namespace

void refuse_overlong(const Conversation& conversation, const Tokenizer& tokenizer, size_t most_tokens) {
    size_t bytes = 0;
    for (const Message& message : conversation.messages) bytes += message.text.size();
    if (bytes / kSuspectBytesPerToken <= most_tokens) return;

    for (const Message& message : conversation.messages) {
        const std::string_view text = sure_to_be_rendered(message);
        for (size_t at = 0; at < text.size(); at += kPieceBytes) {
            most_tokens -= tokenizer.encode(text.substr(at, kPieceBytes), {}, {}, most_tokens).tokens.size();
        }
    }
}

}  // namespace reprise
