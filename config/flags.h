#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/options.h"

namespace reprise {

struct Flags {
    Command command = Command::kServe;
    Settings settings;
};

// Returns nothing after printing help or the version.
std::optional<Flags> read_flags(const std::vector<std::string>& arguments);

}  // namespace reprise
