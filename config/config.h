#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace reprise {

enum class Command : uint8_t { kServe, kBench, kInspect, kPull };

// Everything that the user may choose. config/options.cpp describes each field.
struct Config {
    Command command = Command::kServe;
    std::string config_file;

    std::string model;
    std::string quantize;
    std::string kv_type = "auto";
    std::string weights_dir;  // empty: in the user's cache
    std::string backend = "auto";
    std::optional<int> device;
    bool exact = false;
    std::string matmul = "auto";
    std::optional<size_t> vram;
    std::optional<size_t> ram;
    int threads = 0;  // 0: the cores that this process may use
    std::string cpu_isa = "auto";

    std::string host = "127.0.0.1";
    int port = 8080;
    std::vector<std::string> api_keys;
    bool no_api_key = false;
    std::vector<std::string> allowed_origins;
    std::vector<std::string> allowed_hosts;
    std::string alias;
    std::string chat_template;
    // The [defaults] table as a JSON object, so that the code that checks requests checks these too.
    std::string request_defaults = "{}";

    std::string log_format = "text";
    int drain_timeout = 20;  // seconds
    int step_timeout = 120;

    int slots = 16;
    int queue = 256;
    std::optional<int> context;
    std::optional<size_t> cache_ram;
    std::optional<size_t> cache_host;
    std::string cache_dir;
    size_t cache_dir_size = size_t{16} << 30;
    size_t cache_dir_rate = size_t{512} << 20;
    std::string draft = "auto";

    std::vector<int> bench_prompts = {512};
    std::vector<int> bench_streams = {1, 8};
    int bench_tokens = 64;
    int bench_rounds = 3;

    std::vector<std::string> warnings;  // for the log, which starts later
};

struct ConfigError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

using Environment = std::map<std::string, std::string>;

// Takes each option from its flag, or else its REPRISE_* variable, or else the TOML file. `arguments` omits the
// program's name. Returns nothing after printing help or the version. Throws ConfigError, which names what is wrong
// and never holds an API key.
std::optional<Config> resolve_config(const std::vector<std::string>& arguments, const Environment& environment);

}  // namespace reprise
