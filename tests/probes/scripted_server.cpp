// `reprise serve` over a backend that says what a test tells it to. The folder that SCRIPT_FOLDER names holds:
//   script  the reply's token ids, where -1 fails; and on a second line, those to try when a mask forbids the next
//   prompt  written by the backend: the token ids of the latest prompt
//   hold    while this exists, steps wait
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>

#include "server/commands/serve.h"
#include "server/monitoring/log.h"

namespace reprise {
namespace {

std::vector<Token> read_line(std::istream& file) {
    std::string line;
    std::getline(file, line);
    std::istringstream numbers(line);
    return {std::istream_iterator<Token>(numbers), {}};
}

class ScriptedBackend final : public Backend {
public:
    explicit ScriptedBackend(std::filesystem::path folder) : folder_(std::move(folder)) {}

    [[nodiscard]] const BackendTraits& traits() const override { return traits_; }
    void reserve(Pool /*pool*/, int /*count*/) override {}
    void release(Pool /*pool*/, BufferId /*id*/) override {}
    void upload(Pool /*pool*/, BufferId /*id*/, std::span<const std::byte> /*bytes*/) override {}
    void download(Pool /*pool*/, BufferId /*id*/, int /*tokens*/, std::span<std::byte> /*bytes*/) const override {}

    void run(const Step& step, std::span<SequenceResult> results) override {
        while (std::filesystem::exists(folder_ / "hold")) std::this_thread::sleep_for(std::chrono::milliseconds(10));
        for (size_t i = 0; i < results.size(); ++i) results[i] = answer(step.sequences[i]);
    }

private:
    SequenceResult answer(const SequenceStep& sequence) {
        SequenceResult result;
        for (int output = 0; output < sequence.outputs; ++output) {
            const int position = sequence.position + sequence.rows - sequence.outputs + output + 1;
            if (position == sequence.prompt_length) begin_reply(sequence.tokens.first(position));
            const auto said = sequence.tokens.first(position).subspan(sequence.prompt_length);
            const Token token = next_token(said, sequence.masks.empty() ? nullptr : sequence.masks[output]);
            if (token < 0) return {.failed = true};
            result.choices.push_back({token});
            if (position < std::ssize(sequence.tokens) && token != sequence.tokens[position]) break;
        }
        return result;
    }

    void begin_reply(std::span<const Token> prompt) {
        std::ifstream file(folder_ / "script");
        script_ = read_line(file);
        second_choices_ = read_line(file);
        std::ofstream copy(folder_ / "prompt");
        for (const Token token : prompt) copy << token << ' ';
    }

    // A token that was forbidden is tried again at every later position.
    Token next_token(std::span<const Token> said, const uint32_t* mask) const {
        size_t next = 0;
        for (const Token token : said) next += next + 1 < script_.size() && token == script_[next] ? 1 : 0;
        const auto allowed = [&](Token token) {
            return token < 0 || mask == nullptr || (mask[token / 32] >> token % 32 & 1) != 0;
        };
        if (allowed(script_[next])) return script_[next];
        for (const Token token : second_choices_) {
            if (allowed(token)) return token;
        }
        return -1;
    }

    std::filesystem::path folder_;
    BackendTraits traits_{.sizes = {.state = 1 << 16, .record = 1 << 10, .page = 1 << 12}, .max_rows = 256};
    std::vector<Token> script_;
    std::vector<Token> second_choices_;
};

LoadedModel load_script(const ModelFile& /*file*/, const LoadOptions& /*options*/) {
    const char* folder = std::getenv("SCRIPT_FOLDER");
    return {std::make_unique<ScriptedBackend>(folder != nullptr ? folder : "."), size_t{1} << 30, "a script"};
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
    const reprise::Config config = reprise::resolve_config({argv + 1, argv + argc}, {}).value_or(reprise::Config{});
    reprise::start_log(config.log_format);
    reprise::serve(config, reprise::load_script);
}
