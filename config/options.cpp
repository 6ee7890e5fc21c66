#include "config/options.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <sstream>
#include <utility>

#include "config/api_keys.h"
#include "config/values.h"
#include "config/words.h"

namespace reprise {
namespace {

using enum ValueKind;

// `parse` is given the text, and then `more`.
OptionValue one(const std::string& placeholder, ValueKind kind, auto field, auto parse, const auto&... more) {
    return {placeholder, kind, [=](Config& config, const std::string& text) { config.*field = parse(text, more...); }};
}

OptionValue several(const std::string& placeholder, ValueKind kind, auto field, auto parse, const auto&... more) {
    const auto store = [=](Config& config, const std::string& text) {
        for (const auto& item : parse(text, more...)) (config.*field).push_back(item);
    };
    return {placeholder + ",...", kind, store, [=](Config& config) { (config.*field).clear(); }};
}

OptionValue integer(auto field, int least, int most) {
    return one("N", kNumber, field, parse_integer, least, most);
}

OptionValue integers(std::vector<int> Config::* field, int least, int most) {
    return several("N", kNumber, field, parse_integers, least, most);
}

OptionValue size(auto field, size_t least) {
    return one("SIZE", kNumber, field, parse_size, least);
}

OptionValue word(std::string Config::* field, const std::string& placeholder) {
    return one(placeholder, kText, field, parse_word);
}

OptionValue path(std::string Config::* field, const std::string& placeholder) {
    return one(placeholder, kText, field, parse_path);
}

OptionValue choice(std::string Config::* field, const std::vector<std::string>& choices) {
    return one(choices_text(choices), kText, field, parse_choice, choices);
}

OptionValue toggle(bool Config::* field) {
    return one("", kSwitch, field, parse_switch);
}

OptionValue allow_list(std::vector<std::string> Config::* field, const std::string& placeholder, bool with_scheme) {
    return several(placeholder, kText, field, parse_allow_list, with_scheme);
}

// A key file's keys stay beside these, so there is nothing to clear.
OptionValue keys() {
    return {"KEY", kText, add_api_keys, [](Config&) {}};
}

OptionValue key_file() {
    return {"FILE", kText, [](Config& config, const std::string& text) { add_api_key_file(config, parse_path(text)); }};
}

size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : a) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j < row.size(); ++j) {
            const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
            diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
        }
    }
    return row.back();
}

std::vector<Option> declare_options() {
    using enum Command;
    constexpr int kMostSlots = 4096;
    constexpr int kMostTokens = 1 << 24;
    constexpr int kMostSeconds = 86400;
    constexpr size_t kLeastMemory = 1 << 20;
    const Config preset;
    const auto by_default = [](const auto& value) {
        return " Default: " + (std::ostringstream() << value).str() + ".";
    };
    return {
        {"model",
         {kServe, kBench, kInspect, kPull},
         path(&Config::model, "MODEL"),
         "A GGUF file, a Hugging Face folder, or owner/name[:quant] on the hub."},
        {"config",
         {kServe, kBench, kInspect, kPull},
         path(&Config::config_file, "FILE"),
         "A TOML file of these options, and of request defaults."},
        {"quantize",
         {kServe, kBench, kInspect},
         word(&Config::quantize, "TYPE"),
         "Quantise a folder's weights at load, to Q8_0 or Q4_K_M for example. Default: keep their precision."},
        {"weights-dir",
         {kServe, kBench, kInspect},
         path(&Config::weights_dir, "DIR"),
         "A folder for the copy from which experts are read if they do not fit in memory. Default: "
         "~/.cache/reprise/weights."},
        {"backend",
         {kServe, kBench, kInspect},
         choice(&Config::backend, {"auto", "cpu", "cuda", "vulkan"}),
         "Where the model runs. Default: auto, a GPU that beats the CPU, with the CPU for what does not fit."},
        {"device",
         {kServe, kBench, kInspect},
         integer(&Config::device, 0, 255),
         "Which of the backend's GPUs to use, from 0. Default: the one with the most free memory."},
        {"vram",
         {kServe, kBench, kInspect},
         size(&Config::vram, kLeastMemory),
         "The most to take on the GPU; what does not fit runs on the CPU. Default: leave room for a desktop."},
        {"ram",
         {kServe, kBench, kInspect},
         size(&Config::ram, kLeastMemory),
         "The most host memory to take. Default: what is available."},
        {"exact",
         {kServe, kBench, kInspect},
         toggle(&Config::exact),
         "Leave a GPU's matrix units and a CPU's bf16 dot product unused. Answers are the same in any batch either "
         "way."},
        {"matmul",
         {kServe, kBench, kInspect},
         choice(&Config::matmul, {"auto", "f16", "int8"}),
         "How CUDA's matrix units multiply quantised weights. int8 is meant for GeForce cards. Default: auto, which is "
         "f16."},
        {"threads",
         {kServe, kBench, kInspect},
         integer(&Config::threads, 0, 1024),
         "Threads that run the model. Default: one for each core that the process may use."},
        {"cpu-isa",
         {kServe, kBench, kInspect},
         choice(&Config::cpu_isa, {"auto", "avx2"}),
         "The CPU's vector instructions. avx2 gives equal answers on old and new x86 machines. Default: auto, the "
         "best."},
        {"host", {kServe}, word(&Config::host, "ADDRESS"), "The address to listen on." + by_default(preset.host)},
        {"port",
         {kServe},
         integer(&Config::port, 0, 65535),
         "The port to listen on; 0 picks a free one." + by_default(preset.port)},
        {"api-key",
         {kServe},
         keys(),
         "Require this key of clients. Repeat it for more keys, which share no cached prompts."},
        {"api-key-file", {kServe}, key_file(), "A file with such a key on each line."},
        {"no-api-key", {kServe}, toggle(&Config::no_api_key), "Listen beyond loopback although there is no key."},
        {"allow-origin",
         {kServe},
         allow_list(&Config::allowed_origins, "ORIGIN", true),
         "Web origins whose pages may call the server, or *."},
        {"allow-host",
         {kServe},
         allow_list(&Config::allowed_hosts, "NAME", false),
         "More names by which a loopback server with no key may be reached, or *."},
        {"alias", {kServe}, word(&Config::alias, "NAME"), "The model's name in the API. Default: from --model."},
        {"chat-template",
         {kServe},
         path(&Config::chat_template, "FILE"),
         "A Jinja template to use in place of the model's own."},
        {"log-format",
         {kServe},
         choice(&Config::log_format, {"text", "json"}),
         "The form of the log's lines." + by_default(preset.log_format)},
        {"drain-timeout",
         {kServe},
         integer(&Config::drain_timeout, 0, kMostSeconds),
         "Seconds for which open requests may go on after SIGTERM." + by_default(preset.drain_timeout)},
        {"step-timeout",
         {kServe},
         integer(&Config::step_timeout, 1, kMostSeconds),
         "Seconds without progress after which a step counts as hung, and ends the process." +
             by_default(preset.step_timeout)},
        {"slots",
         {kServe, kInspect},
         integer(&Config::slots, 1, kMostSlots),
         "Requests that run at once." + by_default(preset.slots)},
        {"queue",
         {kServe},
         integer(&Config::queue, 0, 16384),
         "Requests that may wait for a slot." + by_default(preset.queue)},
        {"context",
         {kServe, kInspect},
         integer(&Config::context, 2, kMostTokens),
         "The most tokens in one request, prompt and reply together. Default: the most that fits."},
        {"kv-type",
         {kServe, kBench, kInspect},
         choice(&Config::kv_type, {"auto", "f16", "q8"}),
         "How attention keeps keys and values. auto takes the fastest form of 16 bits. q8 takes about half the memory, "
         "and is a little less accurate." +
             by_default(preset.kv_type)},
        {"cache-ram",
         {kServe, kInspect},
         size(&Config::cache_ram, 0),
         "Memory for cached prompts; 0 turns the cache off. Default: a share of what is free."},
        {"cache-host",
         {kServe, kInspect},
         size(&Config::cache_host, 0),
         "Host memory for cached prompts that leave a GPU, unless there is a --cache-dir. Default: a share of what is "
         "free."},
        {"cache-dir",
         {kServe, kInspect},
         path(&Config::cache_dir, "DIR"),
         "A folder that keeps cached prompts across restarts."},
        {"cache-dir-size",
         {kServe},
         size(&Config::cache_dir_size, 1),
         "The most that the cache folder holds." + by_default(std::to_string(preset.cache_dir_size >> 30) + "G")},
        {"cache-dir-rate",
         {kServe},
         size(&Config::cache_dir_rate, 1),
         "The most written to that folder in a second." +
             by_default(std::to_string(preset.cache_dir_rate >> 20) + "M")},
        {"draft",
         {kServe, kInspect},
         choice(&Config::draft, {"auto", "off", "ngram", "mtp"}),
         "The source of drafts for speculative decoding." + by_default(preset.draft)},
        {"prompts",
         {kBench},
         integers(&Config::bench_prompts, 1, kMostTokens),
         "Prompt lengths at which to time prefill." + by_default(preset.bench_prompts[0])},
        {"streams",
         {kBench},
         integers(&Config::bench_streams, 1, kMostSlots),
         "Numbers of streams at which to time decoding. Default: 1,8."},
        {"tokens",
         {kBench},
         integer(&Config::bench_tokens, 1, kMostTokens),
         "Tokens that each stream decodes." + by_default(preset.bench_tokens)},
        {"rounds",
         {kBench},
         integer(&Config::bench_rounds, 1, 1000),
         "Timings of which each figure is the median." + by_default(preset.bench_rounds)},
    };
}

}  // namespace

bool Option::applies_to(Command command) const {
    return std::ranges::count(commands, command) > 0;
}

std::string Option::variable() const {
    std::string variable = "REPRISE_";
    for (const char c : name) variable += c == '-' ? '_' : static_cast<char>(std::toupper(c));
    return variable;
}

const std::vector<Option>& all_options() {
    static const std::vector<Option> options = declare_options();
    return options;
}

const Option* find_option(std::string_view name) {
    const auto option = std::ranges::find(all_options(), name, &Option::name);
    return option == all_options().end() ? nullptr : &*option;
}

const Option* nearest_option(std::string_view name) {
    const std::string typed = as_option_name(name);
    const auto distance = [&](const Option& option) { return edit_distance(typed, option.name); };
    const Option& nearest = *std::ranges::min_element(all_options(), {}, distance);
    return distance(nearest) <= std::min<size_t>(typed.size() / 2, 2) ? &nearest : nullptr;
}

}  // namespace reprise
