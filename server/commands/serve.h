#pragma once

#include "config/config.h"

namespace reprise {

// Serves until SIGINT or SIGTERM.
void serve(const Config& config);

}  // namespace reprise
