#pragma once

#include <memory>

#include "config/config.h"
#include "engine/engine.h"
#include "engine/files/model_file.h"

namespace reprise {

// Loads a model's weights onto the device, and starts an engine over them. Neither needs `file` afterwards.
std::unique_ptr<Engine> start_engine(const Config& config, const ModelFile& file);

}  // namespace reprise
