#include "config/config.h"

#include <algorithm>

#include "config/flags.h"
#include "config/options.h"
#include "config/toml_file.h"

namespace reprise {
namespace {

// An unknown variable is no error: Kubernetes, for one, sets several beside a Service named reprise.
Settings read_environment(const Environment& environment, std::vector<std::string>& unknown) {
    Settings settings;
    for (const auto& [variable, text] : environment) {
        if (!variable.starts_with("REPRISE_") || text.empty()) continue;
        const auto option = std::ranges::find(all_options(), variable, &Option::variable);
        if (option == all_options().end()) {
            unknown.push_back(variable);
        } else {
            settings[option->name] = {text, variable};
        }
    }
    return settings;
}

void store(Config& config, const Settings::value_type& entry) {
    const auto& [name, setting] = entry;
    const Option& option = *std::ranges::find(all_options(), name, &Option::name);
    try {
        if (option.applies_to(config.command)) option.value.store(config, setting.text);
    } catch (const ConfigError& error) {
        throw ConfigError(setting.source + ": " + error.what());
    }
}

}  // namespace

std::optional<Config> resolve_config(const std::vector<std::string>& arguments, const Environment& environment) {
    std::optional<Flags> flags = read_flags(arguments);
    if (!flags) return std::nullopt;

    Config config;
    config.command = flags->command;
    Settings& settings = flags->settings;  // a merge keeps the entries that are there already
    settings.merge(read_environment(environment, config.unknown_variables));
    if (const auto named = settings.find("config"); named != settings.end()) {
        store(config, *named);
        TomlFile file = read_toml_file(config.config_file);
        settings.merge(file.settings);
        config.request_defaults = file.request_defaults;
    }
    for (const auto& entry : settings) store(config, entry);

    if (config.model.empty()) throw ConfigError("name a model with -m: a GGUF file, a folder, or owner/name[:quant]");
    return config;
}

}  // namespace reprise
