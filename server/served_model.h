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
#include "server/reply/options.h"
#include "server/reply/reply.h"
#include "server/start_engine.h"

namespace reprise {

using Prompt = std::variant<Conversation, std::string, std::vector<Token>>;

// A model with all that it takes to answer a prompt. Safe to use from many threads.
class ServedModel {
public:
    // `defaults` are the options of a request that names none.
    ServedModel(const Config& config, ModelFile file, ReplyOptions defaults, const EngineHooks& hooks);

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] std::time_t created() const { return created_; }
    [[nodiscard]] int vocab() const { return vocab_; }
    [[nodiscard]] int context() const { return engine_->context(); }
    [[nodiscard]] const Engine& engine() const { return *engine_; }
    [[nodiscard]] const ReplyOptions& defaults() const { return defaults_; }
    [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }

    // Templates, tokenises and queues a prompt, or throws ApiError.
    Reply start(const std::string& id, Prompt prompt, const ReplyOptions& options);

private:
    void load_template(const Config& config, const ChatSettings& settings);
    [[nodiscard]] ChatPrompt tokenize(Prompt prompt, const ReplyOptions& options) const;

    std::string name_;
    std::time_t created_ = std::time(nullptr);
    int vocab_;
    ReplyOptions defaults_;
    std::vector<Token> stop_tokens_;
    Tokenizer tokenizer_;
    std::optional<ChatTemplate> chat_template_;
    std::string why_no_chat_;
    std::unique_ptr<Engine> engine_;
};

}  // namespace reprise
