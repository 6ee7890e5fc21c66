#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "backends/backend.h"
#include "engine/files/model_file.h"

namespace reprise {

struct LoadOptions {
    int threads = 0;         // 0: the cores that this process may use
    bool draft_head = true;  // load the model's MTP head, if it has one
};

struct LoadedModel {
    std::unique_ptr<Backend> backend;
    size_t free_memory = 0;   // left for EngineOptions::memory
    std::string description;  // the device, for the log
};

// Compiles a model for the CPU. Throws one line that names the cause if it is unsupported or cannot fit in memory.
LoadedModel load_model(const ModelFile& file, const LoadOptions& options);

}  // namespace reprise
