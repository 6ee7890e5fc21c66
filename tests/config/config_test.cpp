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

struct TextOnDisk {
    explicit TextOnDisk(const std::string& text) { std::ofstream(path) << text; }
    ~TextOnDisk() { std::filesystem::remove(path); }

    std::string path = std::filesystem::temp_directory_path() / ("reprise-" + std::to_string(getpid()));
};

Config serve_with(Arguments flags, const Environment& environment = {}) {
    flags.insert(flags.begin(), {"serve", "-m", "model.gguf"});
    return resolve_config(flags, environment).value();
}

Config serve_with_file(const std::string& text) {
    const TextOnDisk file(text);
    return serve_with({"--config", file.path});
}

Arguments keys_in(const std::string& text) {
    const TextOnDisk file(text);
    return serve_with({"--api-key-file", file.path}).api_keys;
}

std::string utf16(std::u16string_view text, bool big_endian) {
    std::string bytes;
    for (const char16_t unit : u"\uFEFF" + std::u16string(text)) {
        for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8}) bytes += static_cast<char>(unit >> shift);
    }
    return bytes;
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
    const TextOnDisk file("port = 1\nslots = 1\nqueue = 1\nallow_origin = ['http://file']\n");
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
        {"0", 0},           {"4096B", 4096},     {"1048576", 1 << 20},    {"64k", 64 << 10}, {"512MB", 512 << 20},
        {"1.5G", 3U << 29}, {"2 GiB", 2U << 30}, {"1Ti", size_t{1} << 40}};
    for (const auto& [text, bytes] : sizes) CHECK(serve_with({"--cache-ram", text}).cache_ram == bytes);
    for (const char* text : {"", "G", "-1G", "1,5G", "8 gigs", "nan", "inf", "99999999999T", "2i", "0.1B", "1e9"}) {
        CHECK_THROWS_WITH(serve_with({"--cache-ram", text}), ContainsSubstring("--cache-ram"));
    }
}

TEST_CASE("lists may be repeated, joined by commas, or TOML arrays") {
    const Arguments origins = {"http://a:3000", "https://b", "*"};
    CHECK(serve_with({"--allow-origin", "HTTP://A:3000/,https://b", "--allow-origin", "*"}).allowed_origins == origins);
    CHECK(serve_with_file("allow-origin = ['http://a:3000', 'https://b', '*']").allowed_origins == origins);
    CHECK(resolve_config({"bench", "m", "--streams", "2,4"}, {})->bench_streams == std::vector{2, 4});
}

TEST_CASE("the arithmetic of products comes from a flag, a variable or the file") {
    CHECK(serve_with({}).matmul == "auto");
    CHECK(serve_with({"--matmul", "int8"}).matmul == "int8");
    CHECK(serve_with({}, {{"REPRISE_MATMUL", "f16"}}).matmul == "f16");
    CHECK(serve_with_file("matmul = 'int8'").matmul == "int8");
    CHECK_THROWS_WITH(serve_with({"--matmul", "int4"}), ContainsSubstring("int8"));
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
    CHECK_THROWS_WITH(serve_with({"stray"}), ContainsSubstring("argument 4"));
    CHECK_THROWS_WITH(serve_with({"--backend", "metal"}), ContainsSubstring("auto|cpu|cuda|vulkan"));
    CHECK_THROWS_WITH(serve_with({}, {{"REPRISE_SLOTS", "many"}}), ContainsSubstring("REPRISE_SLOTS"));
    CHECK(serve_with({}, {{"REPRISE_SLOT", "2"}, {"PATH", "/"}}).warnings ==
          Arguments{"REPRISE_SLOT is not an option, and is ignored"});
}

TEST_CASE("a fault in the file is named with its line") {
    CHECK_THROWS_WITH(serve_with_file("port = 1\nslot = 2"), ContainsSubstring("line 2, slot: unknown key"));
    CHECK_THROWS_WITH(serve_with_file("\n\nslots = 1.5"), ContainsSubstring("line 3, slots"));
    CHECK_THROWS_WITH(serve_with_file("alias = ['a']"), ContainsSubstring("line 1, alias"));
    CHECK_THROWS_WITH(serve_with_file("\nport = "), ContainsSubstring("line 2"));
    CHECK_THROWS_WITH(serve_with_file("api-key = 'a'\napi_key = 'b'"), ContainsSubstring("twice"));
    CHECK_THROWS_WITH(serve_with_file("port\u00A0= 1"), ContainsSubstring("U+00A0"));
    CHECK_THROWS_WITH(serve_with_file("ram = 2G"), ContainsSubstring("quotes"));
    CHECK_THROWS_WITH(serve_with({"--config", "absent.toml"}), ContainsSubstring("absent.toml"));
}

TEST_CASE("a file saved on Windows is read, and a home folder is expanded") {
    setenv("HOME", "/home/ada", 1);
    const Config config = serve_with_file(
        "\xEF\xBB\xBF"
        "cache-dir = '~/cache'\r\n[defaults]\r\ntop_k = 7\r\n");
    CHECK(config.cache_dir == "/home/ada/cache");
    CHECK_THAT(config.request_defaults, ContainsSubstring("top_k"));
    CHECK(serve_with_file(utf16(u"alias = 'caf\u00E9'\r\n", false)).alias == "caf\u00E9");
}

TEST_CASE("a size whose unit was forgotten is refused from every source") {
    for (const char* flag :
         {"--ram", "--vram", "--cache-ram", "--cache-host", "--cache-dir-size", "--cache-dir-rate"}) {
        CHECK_THROWS_WITH(serve_with({flag, "16"}), ContainsSubstring("did you mean 16G?"));
    }
    CHECK_THROWS_WITH(serve_with({}, {{"REPRISE_CACHE_RAM", "8192"}}), ContainsSubstring("did you mean 8192M?"));
    CHECK_THROWS_WITH(serve_with_file("cache-ram = 0.5"), ContainsSubstring("did you mean 0.5G?"));
    CHECK(serve_with_file("cache-ram = 0\ncache-host = 2_097_152").cache_host == 2 << 20);
}

TEST_CASE("only a list may be given twice with different values") {
    CHECK(serve_with({"--slots", "2", "--slots=2", "model.gguf", "--exact", "--exact"}).slots == 2);
    const Arguments twice[] = {{"--slots", "2", "--slots=3"}, {"--model", "other"}, {"--exact", "--exact=false"}};
    for (const Arguments& flags : twice)
        CHECK_THROWS_WITH(serve_with(flags), ContainsSubstring(flags[0] + " is given twice"));
    CHECK(resolve_config({"bench", "m", "--streams", "2", "--streams", "4"}, {})->bench_streams == std::vector{2, 4});
}

TEST_CASE("a mistyped flag is an error, even beside --help") {
    const Arguments mistakes[] = {{"-host", "::1"},  {"-hf", "a/b"},         {"-help"},          {"-model", "x"},
                                  {"--help=no"},     {"--prot", "1"},        {"--port", "http"}, {"stray"},
                                  {"--exact", "no"}, {"--alias", "--exact"}, {"--alias=", "x"},  {"\u2014exact"}};
    for (Arguments flags : mistakes) {
        CAPTURE(flags);
        for (const char* beside : {"--slots=1", "--help", "--version"}) {
            flags.insert(flags.begin(), beside);
            CHECK_THROWS_AS(serve_with(flags), ConfigError);
        }
    }
    CHECK_THROWS_AS(resolve_config({"--version", "--prot"}, {}), ConfigError);
    CHECK_THROWS_AS(resolve_config({"serv", "--help"}, {}), ConfigError);
    CHECK_THROWS_WITH(serve_with({"-host", "::1"}), ContainsSubstring("-host is not an option: did you mean --host?"));
    CHECK_THROWS_WITH(serve_with({"--cache_ram=1G"}), ContainsSubstring("did you mean --cache-ram?"));
    for (const char* flag : {"--no-api-key", "-exact", "--Exact", "\u2014exact", "-cache_ram=1G"}) {
        CHECK_THROWS_WITH(serve_with({"--api-key", flag}), ContainsSubstring("--api-key needs a value"));
    }
    CHECK(serve_with({"--alias=-exact"}).alias == "-exact");
}

TEST_CASE("a value is taken as it was meant, or refused") {
    for (const char* key : {"[a,b]", "-aB3", "--aB3", "#1", "a=b", "$aB3"}) {
        CHECK(serve_with({"--api-key", key}).api_keys == Arguments{key});
    }
    CHECK(resolve_config({"serve", "--api-key", "k", "a/b.gguf"}, {})->model == "a/b.gguf");
    CHECK(resolve_config({"serve", "--no-api-key", "owner/name:Q8_0"}, {})->model == "owner/name:Q8_0");
    CHECK_THROWS_WITH(resolve_config({"serve", "--api-key", "k", "sk-SECRET/abc123"}, {}),
                      ContainsSubstring("its -m") && !ContainsSubstring("SECRET"));
    for (const char* empty : {"\"\"", "''", " "}) {
        CHECK(serve_with({}, {{"REPRISE_ALIAS", empty}}).alias.empty());
        for (const char* keys : {"REPRISE_API_KEY", "REPRISE_API_KEY_FILE"})
            CHECK_THROWS_AS(serve_with({}, {{keys, empty}}), ConfigError);
    }
    CHECK(serve_with({}, {{"REPRISE_CACHE_DIR", "\"/my cache\"\r"}}).cache_dir == "/my cache");
    CHECK(serve_with({"--allow-origin", "https://a:443,http://b:443"}).allowed_origins ==
          Arguments{"https://a", "http://b:443"});
    CHECK(serve_with_file("alias = 3.5").alias == "3.5");
    CHECK(serve_with_file("api-key = [12345, 6]").api_keys == Arguments{"12345", "6"});
    for (const char* line : {"alias = 3.10", "api-key = 0x1F", "api-key = 1_000", "api-key = false",
                             "cache-dir = false", R"(cache-dir = "C:\temp")", "cache-dir = '$HOME/cache'",
                             "api-key = '${KEY}'", R"(port = "80\u00001")", "allow-origin = 'https://*.example.com'"}) {
        CHECK_THROWS_WITH(serve_with_file(line), ContainsSubstring("line 1"));
    }
    CHECK_THROWS_WITH(resolve_config({"bench", "m", "--prompts", "4,096"}, {}), ContainsSubstring("thousands"));
    const TextOnDisk file("sk-one");
    CHECK_THROWS_WITH(serve_with({"--api-key", file.path}), ContainsSubstring("--api-key-file"));
}

TEST_CASE("a key file is read as people save it") {
    const Arguments keys = {"sk-one", "sk-two"};
    for (const std::string& text :
         Arguments{"sk-one\rsk-two", "\uFEFFsk-one\r\n\uFEFFsk-two\r\n\x1A",
                   utf16(u"# \U0001F511\r\nsk-one\r\nsk-two", false), utf16(u"sk-one\nsk-two\n", true),
                   "# \xE9quipe\nsk-one  #ci\nsk-two # Ada's, \"old\"\n", "sk-one\t#ci\nsk-two #\n",
                   "\"sk-one\" #ci\n'sk-two'", "\u200Bsk-one\u00A0\n\tsk-two \n",
                   "REPRISE_API_KEY=sk-one\nexport API_KEY=\"sk-two\" # ci", "api-key = 'sk-one'\nKEY=sk-two"}) {
        CAPTURE(text);
        CHECK(keys_in(text) == keys);
    }
    CHECK(serve_with({}, {{"REPRISE_API_KEY", "# the team\nsk-one # ci\nsk-two"}}).api_keys == keys);
    for (const std::string key :
         {"a,b", "a#b", "YWJj+/8=", "YWJjZGVmZ2hpams=", "YW_jZGVm-2hpams=", "MFRGGZDFMZTQ====", "//JjZGVmZ2hpamts",
          "sk-YWJjZGVmZ2hpamtsbW5vcHFyc3R1dnc=", "a:b", "s\u00E9same", "correct horse 42", "it's"}) {
        for (const std::string& line : {key, key + " # ci"}) {
            CHECK(keys_in(line) == Arguments{key});
            CHECK(serve_with({}, {{"REPRISE_API_KEY", line}}).api_keys == Arguments{key});
        }
    }
    CHECK(keys_in("'a # b=c'") == Arguments{"a # b=c"});
    CHECK(keys_in("KEY='#a # b'") == Arguments{"#a # b"});
    CHECK(serve_with({}, {{"REPRISE_API_KEY", "'a # b=c'"}}).api_keys == Arguments{"a # b=c"});
    const TextOnDisk file("'in quotes'\nOur keys\n");
    CHECK_THAT(serve_with({"--api-key-file", file.path}).warnings.at(0), ContainsSubstring("line 2"));
}

TEST_CASE("a line that is not surely one key stops the start") {
    for (const std::string& line : Arguments{"sk-SECRET sk-two",
                                             "sk-SECRET, sk-two",
                                             "sk-SECRET\tci",
                                             "ada: SECRET",
                                             "ada=SECRET",
                                             "HF_TOKEN=SECRET",
                                             "API_KEY=",
                                             "OTHER_KEY=",
                                             "HF_TOKEN=",
                                             "REPRISE_THREADS=",
                                             "S3_ENABLED=true",
                                             "apiKey=SECRET",
                                             "REPRISE_API_KEY= #SECRET",
                                             "alice:",
                                             "//old",
                                             "//sk-SECRET-from-before-May-2024",
                                             ";staging",
                                             "- SECRET",
                                             "SECRET #1",
                                             "SECRET // ci",
                                             "Bearer SECRET",
                                             "\"SECRET",
                                             "\"SECRET\",",
                                             "\u201CSECRET\u201D",
                                             "SECRET\u200Bx",
                                             "SECRET\xE9",
                                             "[\"SECRET\"]",
                                             "{",
                                             "[keys]",
                                             "keys:",
                                             "<html>",
                                             "''",
                                             "$SECRET",
                                             std::string("S\0E\0", 4),
                                             std::string(9000, 'x')}) {
        CAPTURE(line);
        CHECK_THROWS_WITH(keys_in("sk-one\r\n" + line), ContainsSubstring("line 2: ") && !ContainsSubstring("SECRET"));
        CHECK_THROWS_WITH(serve_with({}, {{"REPRISE_API_KEY", line}}),
                          ContainsSubstring("REPRISE_API_KEY: ") && !ContainsSubstring("SECRET"));
    }
    CHECK_THROWS_WITH(keys_in("# none yet\n\n"), ContainsSubstring("no key"));
    CHECK_THROWS_WITH(keys_in(utf16(u"a\xD800z", false)), ContainsSubstring("UTF-16"));
}

TEST_CASE("no message holds a key") {
    const auto is_discreet = Catch::Matchers::Matches("(?!.*(zq|77777)).*");
    for (const std::string key : {"sk-zq-made-up", "zq7Xa9", "7777777777777777777777"}) {
        const Arguments mistakes[] = {{"--api_key=" + key},
                                      {"--apikey", key},
                                      {"-api-key=" + key},
                                      {"--api-key" + key},
                                      {"--api-key " + key},
                                      {"--api-key:" + key},
                                      {"-k" + key},
                                      {"\u2014api-key=" + key},
                                      {"api-key=" + key},
                                      {"--api-key", "first", key},
                                      {"--api-key", "=", key},
                                      {"--api-key=", key},
                                      {"--api-key-file", key},
                                      {"--port", "--api-key=" + key},
                                      {"--no-api-key", key},
                                      {"--alias", "a --api-key " + key}};
        for (Arguments flags : mistakes) {
            CAPTURE(flags);
            CHECK_THROWS_WITH(serve_with(flags), is_discreet);
            flags.insert(flags.begin(), "serve");
            CHECK_THROWS_WITH(resolve_config(flags, {}), is_discreet);
        }
        CHECK_THROWS_WITH(resolve_config({"pull", "a/b", "--api-key=" + key}, {}), is_discreet);
        CHECK_THROWS_WITH(serve_with({}, {{"REPRISE_PORT", "80 REPRISE_API_KEY=" + key}}), is_discreet);
        for (const std::string& text :
             {"api-key = " + key, "api-key = t" + key, "api-key = '" + key, key + "\n", "api-key = ['a' '" + key + "']",
              "apikey = '" + key + "'", "[keys]\n" + key + " = 1\n" + key + " = 2"}) {
            CAPTURE(text);
            CHECK_THROWS_WITH(serve_with_file(text), ContainsSubstring("line ") && is_discreet);
        }
    }
    CHECK_THROWS_WITH(serve_with_file("zq7Xa9 = 'ada'"), ContainsSubstring("line 1") && is_discreet);
}

}  // namespace
}  // namespace reprise
