#include "config/config.h"

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace reprise {
namespace {

using Catch::Matchers::ContainsSubstring;
using Arguments = std::vector<std::string>;

struct TomlOnDisk {
    explicit TomlOnDisk(const std::string& text) { std::ofstream(path) << text; }
    ~TomlOnDisk() { std::filesystem::remove(path); }

    std::string path = std::filesystem::temp_directory_path() / ("reprise-" + std::to_string(getpid()) + ".toml");
};

Config serve_with(Arguments flags, const Environment& environment = {}) {
    flags.insert(flags.begin(), {"serve", "-m", "model.gguf"});
    return resolve_config(flags, environment).value();
}

Config serve_with_file(const std::string& text) {
    const TomlOnDisk file(text);
    return serve_with({"--config", file.path});
}

TEST_CASE("a model is all that must be named") {
    const Config config = serve_with({});
    CHECK(config.model == "model.gguf");
    CHECK(config.host == "127.0.0.1");
    CHECK(config.port == 8080);
    CHECK_FALSE(config.context.has_value());
    CHECK_THROWS_WITH(resolve_config({"serve"}, {}), ContainsSubstring("-m"));
    CHECK_THROWS_WITH(resolve_config({}, {}), ContainsSubstring("serve"));

    const Config pull = resolve_config({"pull", "owner/name:Q8_0"}, {}).value();
    CHECK(pull.command == Command::kPull);
    CHECK(pull.model == "owner/name:Q8_0");
}

TEST_CASE("keys are separated by lines, never by commas") {
    const Arguments keys = {"a,b", "c d"};
    CHECK(serve_with({"--api-key", "a,b", "--api-key", "c d"}).api_keys == keys);
    CHECK(serve_with({}, {{"REPRISE_API_KEY", "a,b\r\n c d\n"}}).api_keys == keys);
    CHECK(serve_with_file("api-key = ['a,b', 'c d']").api_keys == keys);
    CHECK_THROWS_WITH(serve_with_file("api-key = []"), ContainsSubstring("no key"));
    CHECK_THROWS_WITH(serve_with({"--api-key-file", "/dev/null"}), ContainsSubstring("no key"));
    CHECK_THROWS_WITH(serve_with({"--api-key-file", "/absent"}), ContainsSubstring("cannot read"));
}

TEST_CASE("a flag beats a variable, which beats the file") {
    const TomlOnDisk file("port = 1\nslots = 1\nqueue = 1\nallow_origin = ['http://file']\n");
    const Environment environment = {{"REPRISE_CONFIG", file.path},
                                     {"REPRISE_PORT", "tcp://10.0.0.1:80"},
                                     {"REPRISE_SLOTS", "2"},
                                     {"REPRISE_QUEUE", ""},
                                     {"REPRISE_ALLOW_ORIGIN", "http://a, http://b"}};
    const Config config = serve_with({"--port", "3"}, environment);
    CHECK(config.port == 3);
    CHECK(config.slots == 2);
    CHECK(config.queue == 1);
    CHECK(config.allowed_origins == Arguments{"http://a", "http://b"});
}

TEST_CASE("sizes take the usual units") {
    const std::pair<const char*, size_t> sizes[] = {
        {"0", 0},           {"4096", 4096},      {"64k", 64 << 10},       {"512MB", 512 << 20},
        {"1.5G", 3U << 29}, {"2 GiB", 2U << 30}, {"1Ti", size_t{1} << 40}};
    for (const auto& [text, bytes] : sizes) CHECK(serve_with({"--cache-ram", text}).cache_ram == bytes);
    for (const char* text : {"", "G", "-1G", "1,5G", "8 gigs", "nan", "inf", "99999999999T"}) {
        CHECK_THROWS_WITH(serve_with({"--cache-ram", text}), ContainsSubstring("--cache-ram"));
    }
}

TEST_CASE("lists may be repeated, joined by commas, or TOML arrays") {
    const Arguments origins = {"http://a:3000", "https://b", "*"};
    CHECK(serve_with({"--allow-origin", "HTTP://A:3000/,https://b", "--allow-origin", "*"}).allowed_origins == origins);
    CHECK(serve_with_file("allow-origin = ['http://a:3000', 'https://b', '*']").allowed_origins == origins);
    CHECK(resolve_config({"bench", "m", "--streams", "2,4"}, {})->bench_streams == std::vector{2, 4});
}

TEST_CASE("a switch needs no value, and takes one from a variable or the file") {
    CHECK_FALSE(serve_with({}).exact);
    CHECK(resolve_config({"serve", "--exact", "model.gguf"}, {})->exact);
    CHECK(serve_with({}, {{"REPRISE_EXACT", "1"}}).exact);
    CHECK(serve_with_file("exact = true").exact);
    CHECK_FALSE(serve_with({"--exact=false"}, {{"REPRISE_EXACT", "true"}}).exact);
    CHECK_THROWS_WITH(serve_with({}, {{"REPRISE_EXACT", "maybe"}}), ContainsSubstring("true or false"));
}

TEST_CASE("a bad value is named with its source") {
    const Arguments bad_flags[] = {{"--port", "65536"}, {"--slots", "0"},  {"--threads", "2x"},
                                   {"--draft", "on"},   {"--api-key", ""}, {"--allow-origin", "example.com"},
                                   {"--prot", "1"},     {"--streams", "2"}};
    for (const Arguments& flags : bad_flags) CHECK_THROWS_WITH(serve_with(flags), ContainsSubstring(flags[0]));
    CHECK_THROWS_WITH(serve_with({"stray"}), ContainsSubstring("stray"));
    CHECK_THROWS_WITH(serve_with({"--backend", "metal"}), ContainsSubstring("auto|cpu|cuda|vulkan"));
    CHECK_THROWS_WITH(serve_with({}, {{"REPRISE_SLOTS", "many"}}), ContainsSubstring("REPRISE_SLOTS"));
    CHECK(serve_with({}, {{"REPRISE_SLOT", "2"}, {"PATH", "/"}}).unknown_variables == Arguments{"REPRISE_SLOT"});
}

TEST_CASE("a fault in the file is named with its line") {
    CHECK_THROWS_WITH(serve_with_file("port = 1\nslot = 2"), ContainsSubstring("line 2, slot: unknown key"));
    CHECK_THROWS_WITH(serve_with_file("\n\nslots = 1.5"), ContainsSubstring("line 3, slots"));
    CHECK_THROWS_WITH(serve_with_file("alias = ['a']"), ContainsSubstring("line 1, alias"));
    CHECK_THROWS_WITH(serve_with_file("\nport = "), ContainsSubstring("line 2"));
    CHECK_THROWS_WITH(serve_with_file("api-key = 'a'\napi_key = 'b'"), ContainsSubstring("twice"));
    CHECK_THROWS_WITH(serve_with({"--config", "absent.toml"}), ContainsSubstring("absent.toml"));
}

TEST_CASE("a file saved on Windows is read, and a home folder is expanded") {
    setenv("HOME", "/home/ada", 1);
    const Config config = serve_with_file(
        "\xEF\xBB\xBF"
        "cache-dir = '~/cache'\r\n[defaults]\r\ntop_k = 7\r\n");
    CHECK(config.cache_dir == "/home/ada/cache");
    CHECK_THAT(config.request_defaults, ContainsSubstring("top_k"));
}

}  // namespace
}  // namespace reprise
