#pragma once

#include "config/config.h"
#include "server/start_engine.h"

namespace reprise {

// Serves until SIGINT or SIGTERM. If the engine hangs or loses its device, it ends the process instead of returning.
void serve(const Config& config, const ModelLoader& loader = load_model);

}  // namespace reprise
