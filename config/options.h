#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.h"

namespace reprise {

// How an option's text becomes a field of Config.
struct OptionValue {
    std::string placeholder;                                 // for --help; empty for a flag that takes no value
    std::function<void(Config&, const std::string&)> store;  // throws ConfigError, saying what was expected
    char separator = 0;                                      // between its items, if it is a list
};

// One option, under the same name as a flag, an environment variable and a TOML key.
struct Option {
    std::string name;
    std::vector<Command> commands;
    OptionValue value;
    std::string help;

    [[nodiscard]] bool applies_to(Command command) const;
    [[nodiscard]] std::string variable() const;
};

const std::vector<Option>& all_options();

// An option's text and where it was given, by the option's name.
struct Setting {
    std::string text;
    std::string source;
};
using Settings = std::map<std::string, Setting>;

}  // namespace reprise
