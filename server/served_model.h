#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "config/config.h"
#include "engine/engine.h"
#include "engine/files/model_file.h"
#include "engine/tokenizer/tokenizer.h"
#include "server/chat/chat_template.h"
#include "server/chat/conversation.h"
#include "server/guide_factory.h"
#include "server/reply/options.h"
#include "server/reply/reply.h"
#include "server/start_engine.h"

namespace reprise {

using RawPrompt = std::variant<std::string, std::vector<Token>>;
using Prompt = std::variant<Conversation, std::vector<RawPrompt>>;

// A model with all that it takes to answer a prompt. Safe to use from many threads.
class ServedModel {
public:
    // Of one request, over all its prompts.
    static constexpr size_t kMaxChoices = 1024;
    static constexpr size_t kMaxPromptTokens = size_t{1} << 24;

    // `defaults` are the options of a request that names none.
    ServedModel(const Config& config, ModelFile file, ReplyOptions defaults, const EngineHooks& hooks);

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] std::time_t created() const { return created_; }
    [[nodiscard]] int vocab() const { return vocab_; }
    [[nodiscard]] int context() const { return engine_->context(); }
    [[nodiscard]] const Engine& engine() const { return *engine_; }
    [[nodiscard]] const ReplyOptions& defaults() const { return defaults_; }
    [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
    [[nodiscard]] const ChatSettings& chat_settings() const { return chat_; }

    // Templates and tokenises each prompt, or throws ApiError.
    [[nodiscard]] std::vector<ChatPrompt> tokenize(Prompt prompt, const ReplyOptions& options) const;
    // Does that, and queues each choice of each prompt, or throws ApiError.
    Reply start(const std::string& id, Prompt prompt, const ReplyOptions& options);

private:
    void load_template(const Config& config, const ChatSettings& settings);
    void check_sizes(std::span<const ChatPrompt> inputs, int choices, const std::string& field) const;
    Reply submit(const std::string& id, std::vector<ChatPrompt> inputs, const Constraint& constraint,
                 const ReplyOptions& options);

    std::string name_;
    std::time_t created_ = std::time(nullptr);
    int vocab_;
    ReplyOptions defaults_;
    ChatSettings chat_;  // with the template that is in use
    Tokenizer tokenizer_;
    GuideFactory guides_{tokenizer_, vocab_, chat_.stop_tokens};
    std::optional<ChatTemplate> chat_template_;
    std::string why_no_chat_;
    std::unique_ptr<Engine> engine_;
};

}  // namespace reprise
