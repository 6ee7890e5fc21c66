#include "config/toml_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

namespace reprise {
namespace {

std::string place(const std::string& path, const toml::source_region& source) {
    return source.begin ? path + ", line " + std::to_string(source.begin.line) : path;
}

std::string to_json(const toml::node& node) {
    std::ostringstream text;
    text << toml::json_formatter(node);
    return text.str();
}

// The value as it would be typed after its flag.
std::string flag_text(const toml::node& node, char separator, const std::string& source) {
    if (node.is_string()) return node.as_string()->get();
    if (node.is_number() || node.is_boolean()) return to_json(node);
    if (separator == 0 || !node.is_array()) throw ConfigError(source + ": expected a string or a number");
    std::string text;
    for (const toml::node& item : *node.as_array()) text += flag_text(item, 0, source) + separator;
    return text;
}

toml::table parse(const std::string& path) {
    if (std::filesystem::is_directory(path)) throw ConfigError(path + ": expected a TOML file, but this is a folder");
    try {
        return toml::parse_file(path);
    } catch (const toml::parse_error& error) {
        throw ConfigError(place(path, error.source()) + ": " + std::string(error.description()));
    }
}

}  // namespace

TomlFile read_toml_file(const std::string& path) {
    TomlFile file;
    for (const auto& [key, node] : parse(path)) {
        std::string name(key.str());
        const std::string source = place(path, node.source()) + ", " + name;
        if (name == "defaults" && node.is_table()) {
            file.request_defaults = to_json(node);
            continue;
        }
        std::ranges::replace(name, '_', '-');
        const auto option = std::ranges::find(all_options(), name, &Option::name);
        if (option == all_options().end() || name == "config") {
            throw ConfigError(source + ": unknown key (keys are the flags' names; request fields go under [defaults])");
        }
        if (!file.settings.emplace(name, Setting{flag_text(node, option->value.separator, source), source}).second) {
            throw ConfigError(source + ": given twice");
        }
    }
    return file;
}

}  // namespace reprise
