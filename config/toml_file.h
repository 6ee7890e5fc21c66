#pragma once

#include <string>

#include "config/options.h"

namespace reprise {

struct TomlFile {
    Settings settings;
    std::string request_defaults = "{}";  // JSON
};

// Throws ConfigError, with the line, for bad syntax or an unknown key.
TomlFile read_toml_file(const std::string& path);

}  // namespace reprise
