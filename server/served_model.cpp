#include "server/served_model.h"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <utility>

#include "server/api_error.h"

namespace reprise {
namespace {

// A client trims a prompt by its count, so tokenising goes on for this many tokens past the context.
constexpr size_t kCountedExcess = size_t{1} << 16;

// A hub name stays whole. A path gives only its last part, since the rest is no business of clients.
std::string model_name(const std::string& model) {
    if (!std::filesystem::exists(model)) return model;
    std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
    if (!path.has_filename()) path = path.parent_path();
    return path.extension() == ".gguf" ? path.stem() : path.filename();
}

std::string read_template_file(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file || std::filesystem::is_directory(path)) throw TemplateError("the file cannot be read");
    const std::string source(std::istreambuf_iterator<char>(file), {});
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    return source.substr(source.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

uint64_t random_seed() {
    std::random_device device;
    return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

ServedModel::ServedModel(const Config& config, ModelFile file, ReplyOptions defaults, const EngineHooks& hooks)
    : name_(config.alias.empty() ? model_name(config.model) : config.alias),
      vocab_(file.config.vocab),
      defaults_(std::move(defaults)),
      stop_tokens_(file.chat.stop_tokens),
      tokenizer_(std::move(file.tokenizer)) {
    load_template(config, file.chat);
    engine_ = start_engine(config, file, hooks);
}

void ServedModel::load_template(const Config& config, const ChatSettings& settings) {
    const bool chosen = !config.chat_template.empty();
    if (!chosen && settings.chat_template.empty()) {
        why_no_chat_ = "This model has no chat template";
        return;
    }
    try {
        const std::string source = chosen ? read_template_file(config.chat_template) : settings.chat_template;
        chat_template_.emplace(source, settings.bos_text, settings.eos_text);
    } catch (const TemplateError& error) {
        if (chosen) throw std::runtime_error("--chat-template " + config.chat_template + ": " + error.what());
        why_no_chat_ = std::string("This model's chat template cannot be parsed (") + error.what() + ")";
    }
}

ChatPrompt ServedModel::tokenize(Prompt prompt, const ReplyOptions& options) const {
    if (auto* tokens = std::get_if<std::vector<Token>>(&prompt)) return {std::move(*tokens)};
    const size_t most_tokens = context() + kCountedExcess;
    try {
        if (const auto* text = std::get_if<std::string>(&prompt)) return {tokenizer_.encode_prompt(*text, most_tokens)};
        if (!chat_template_) {
            throw ApiError(Status::kBadRequest,
                           why_no_chat_ + ". Use /v1/completions, or start the server with --chat-template.",
                           "messages");
        }
        return render_conversation(std::get<Conversation>(std::move(prompt)), options.template_variables,
                                   *chat_template_, tokenizer_, most_tokens);
    } catch (const TooManyTokens&) {
        throw ContextLengthExceeded(context(), "over " + std::to_string(most_tokens));
    } catch (const TemplateError& error) {
        throw ApiError(Status::kBadRequest, std::string("The chat template refused 'messages': ") + error.what(),
                       "messages");
    }
}

Reply ServedModel::start(const std::string& id, Prompt prompt, const ReplyOptions& options) {
    const std::string field = std::holds_alternative<Conversation>(prompt) ? "messages" : "prompt";
    try {
        ChatPrompt input = tokenize(std::move(prompt), options);
        if (input.tokens.empty()) throw ApiError(Status::kBadRequest, "'" + field + "' comes to no tokens.", field);

        GenerationRequest request{.id = id,
                                  .prompt = input.tokens,
                                  .boundaries = std::move(input.boundaries),
                                  .sampling = options.sampling,
                                  .max_tokens = options.max_tokens.value_or(context()),
                                  .ignore_eos = options.ignore_eos,
                                  .cache_salt = options.cache_salt};
        request.sampling.seed = options.seed ? *options.seed : random_seed();
        const Reading reading{options.ignore_eos ? std::span<const Token>() : stop_tokens_, options.stop};
        return {engine_->submit(std::move(request)), tokenizer_, reading, std::move(input.tokens)};
    } catch (const QueueFull& error) {
        throw ApiError(Status::kTooManyRequests, error.what(), {}, "queue_full");
    } catch (const ContextLengthExceeded& error) {
        throw ApiError(Status::kBadRequest, error.what(), field, "context_length_exceeded");
    }
}

}  // namespace reprise
