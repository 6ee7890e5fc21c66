#pragma once

#include <functional>
#include <memory>

#include "config/config.h"
#include "engine/engine.h"
#include "engine/files/model_file.h"
#include "engine/load.h"

namespace reprise {

using ModelLoader = std::function<LoadedModel(const ModelFile&, const LoadOptions&)>;

struct EngineHooks {
    ModelLoader load = load_model;
    std::function<void(const RequestSummary&)> on_request_end;
};

// Loads a model's weights onto the device, and starts an engine over them. Neither needs `file` afterwards.
std::unique_ptr<Engine> start_engine(const Config& config, const ModelFile& file, const EngineHooks& hooks = {});

}  // namespace reprise
