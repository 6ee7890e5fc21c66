#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "backends/backend.h"
#include "engine/fit/plan.h"
#include "engine/gpu_drivers.h"
#include "models/files/model_file.h"

namespace reprise {

struct LoadOptions {
    int threads = 0;              // 0: the cores that this process may use
    bool draft_head = true;       // load the model's MTP head, if it has one
    std::string backend = "cpu";  // or auto, cuda or vulkan
    std::optional<int> device;
    bool exact = false;
    std::optional<bool> int8;           // as in GpuOptions; empty: as suits the device
    bool only_avx2 = false;             // leave AVX-512 unused
    std::optional<KvType> kv_type;      // empty: q16 for quantised weights that are all on the CPU, and otherwise f16
    std::filesystem::path weights_dir;  // for experts that are mapped; empty: in the user's cache
    FitOptions fit;
    Alternatives alternatives;
    std::function<void(const Plan&)> on_plan;  // called before weights are read
    GpuDrivers drivers;
};

struct LoadedModel {
    std::unique_ptr<Backend> backend;
    size_t free_memory = 0;   // left for EngineOptions::memory
    std::string description;  // the device and why it was chosen, for the log
    size_t cache_host = 0;
    ServerRoom server;
};

// What load_model() would do on this machine now, if the self-check passes. It reads no weights. Throws one line that
// names the cause if the model is unsupported or does not fit, or if the device is missing.
Plan plan_model(const ModelFile& file, const LoadOptions& options);

// Throws unless there will be room for the plan's copy of the experts, once `bytes` are downloaded to `path`.
void check_room_for_copy(const Plan& plan, const std::filesystem::path& path, uint64_t bytes);

// Plans, and compiles the model as planned. A GPU that fails the self-check goes from int8 matrix units to f16 ones,
// and from those to the portable kernels. One that still fails is passed over, or is an error if it was asked for.
LoadedModel load_model(const ModelFile& file, const LoadOptions& options);

}  // namespace reprise
