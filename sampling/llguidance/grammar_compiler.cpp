#include "sampling/grammar_compiler.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <future>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>

#include "sampling/llguidance/api.h"

namespace reprise {

struct GrammarCompiler::Index {
    std::shared_ptr<const TokenTable> table;
    std::unique_ptr<LlgTokenizer, decltype(&llg_free_tokenizer)> tokenizer;
};

namespace {

constexpr char kControlMark = '\xFF';
constexpr size_t kMaxErrorBytes = 400;
// llguidance recurses along references and properties, so only a grammar's size bounds the stack that it takes.
constexpr size_t kLeastStack = size_t{8} << 20;
constexpr size_t kStackPerByte = 1024;

using Matcher = std::unique_ptr<LlgMatcher, decltype(&llg_free_matcher)>;

// Leaves out the place in the Lark text and the quotation from it, since the client wrote neither.
std::string cause_of(std::string_view error) {
    if (const size_t end = error.find("): "); error.starts_with("at ") && end != std::string_view::npos) {
        error.remove_prefix(end + 3);
    }
    std::string cause;
    while (!error.empty() && cause.size() < kMaxErrorBytes) {
        const std::string_view line = error.substr(0, error.find('\n'));
        error.remove_prefix(std::min(error.size(), line.size() + 1));
        const size_t text = line.find_first_not_of(" 0123456789^");
        if (text == std::string_view::npos) continue;
        if (line[text] == '|') break;
        cause.append(cause.empty() ? "" : " ").append(line.substr(line.find_first_not_of(' '), kMaxErrorBytes));
    }
    return cause;
}

Mask current_mask(LlgMatcher& matcher, int vocab) {
    MaskBits bits = no_tokens(vocab);
    llg_matcher_compute_mask_into(&matcher, bits.data(), bits.size() * sizeof(uint32_t));
    if (const char* error = llg_matcher_get_error(&matcher)) throw GrammarError(cause_of(error));
    return std::make_shared<MaskBits>(std::move(bits));
}

void run_with_stack(size_t bytes, std::packaged_task<void()> task) {
    const auto start = [](void* argument) -> void* {
        (*static_cast<std::packaged_task<void()>*>(argument))();
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, bytes);
    pthread_t thread{};
    const int error = pthread_create(&thread, &attributes, start, &task);
    pthread_attr_destroy(&attributes);
    if (error != 0) throw std::system_error(error, std::generic_category(), "A grammar could not be compiled");
    pthread_join(thread, nullptr);
    task.get_future().get();
}

struct Compiled {
    std::shared_ptr<const GrammarCompiler::Index> index;
    Matcher fresh{nullptr, llg_free_matcher};
    std::mutex mutex;
};

class GrammarGuide final : public Guide {
public:
    explicit GrammarGuide(std::shared_ptr<Compiled> compiled)
        : compiled_(std::move(compiled)), table_(*compiled_->index->table) {}

    Mask mask_after(std::span<const Token> reply) override {
        if (!matcher_) {
            const std::scoped_lock lock(compiled_->mutex);
            matcher_.reset(llg_clone_matcher(compiled_->fresh.get()));
        }
        // A draft may run on past a stop token, where nothing counts.
        if (!reply.empty() && table_.is_stop(reply.back())) return mask_of(table_.stop_tokens(), table_.size());
        const size_t kept = std::ranges::mismatch(consumed_, reply).in1 - consumed_.begin();
        if (kept < consumed_.size()) {
            llg_matcher_rollback(matcher_.get(), consumed_.size() - kept);
            consumed_.resize(kept);
            // llguidance remembers its last mask by depth, and would take it for that of another branch.
            if (kept < reply.size()) current_mask(*matcher_, table_.size());
        }
        for (const Token token : reply.subspan(kept)) {
            llg_matcher_consume_token(matcher_.get(), token);
            consumed_.push_back(token);
        }
        return current_mask(*matcher_, table_.size());
    }

private:
    std::shared_ptr<Compiled> compiled_;
    const TokenTable& table_;
    Matcher matcher_{nullptr, llg_free_matcher};
    std::vector<Token> consumed_;
};

}  // namespace

// Given no tokenizer, llguidance never forces one way to spell a text, so a mask depends only on the bytes before it.
GrammarCompiler::GrammarCompiler(std::shared_ptr<const TokenTable> table) {
    const std::vector<Token>& stops = table->stop_tokens();
    if (stops.empty()) throw GrammarError("this model has no token that ends a reply");
    std::string bytes;
    std::vector<uint32_t> lengths;
    for (Token token = 0; token < table->size(); ++token) {
        const size_t start = bytes.size();
        if (table->is_control(token)) bytes += kControlMark;
        bytes += table->spelling(token);
        lengths.push_back(bytes.size() - start);
    }
    const LlgVocabulary vocabulary{.size = static_cast<uint32_t>(table->size()),
                                   .stop_token = static_cast<uint32_t>(stops[0]),
                                   .lengths = lengths.data(),
                                   .bytes = bytes.data(),
                                   .more_stop_tokens = stops.data() + 1,
                                   .more_stop_count = static_cast<uint32_t>(stops.size() - 1)};
    std::array<char, kMaxErrorBytes> error{};
    LlgTokenizer* tokenizer = llg_new_tokenizer_v2(&vocabulary, error.data(), error.size());
    if (tokenizer == nullptr) throw GrammarError(error.data());
    index_ = std::make_shared<Index>(Index{std::move(table), {tokenizer, llg_free_tokenizer}});
}

GuideSource GrammarCompiler::compile(const Grammar& grammar) const {
    const std::string text = "start: " + grammar.start + "\n" + grammar.rules;
    if (text.size() > kMaxGrammarBytes) throw GrammarError("it is over " + std::to_string(kMaxGrammarBytes) + " bytes");
    LlgSettings settings{};
    llg_constraint_init_set_defaults(&settings, index_->tokenizer.get());
    settings.buffer_log_level = 0;
    settings.stderr_log_level = 0;
    settings.verbose_errors = false;
    auto compiled = std::make_shared<Compiled>(index_);
    run_with_stack(kLeastStack + kStackPerByte * text.size(), std::packaged_task<void()>([&] {
                       compiled->fresh.reset(llg_new_matcher(&settings, "lark", text.c_str()));
                       current_mask(*compiled->fresh, index_->table->size());
                   }));
    return [compiled] { return std::make_shared<GrammarGuide>(compiled); };
}

}  // namespace reprise
