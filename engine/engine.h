#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "engine/generation.h"
#include "engine/status.h"

namespace reprise {

enum class DraftMode : uint8_t { kAuto, kOff, kNgram, kMtp };

struct EngineOptions {
    int slots = 16;
    int queue = 256;
    int model_context = 0;            // the most that the model allows
    std::optional<int> context;       // unset: the most that fits
    size_t memory = 0;                // bytes free for states, records and pages, running and cached together
    std::optional<size_t> cache_ram;  // unset: a safe share of `memory`; 0 turns the cache off
    std::filesystem::path cache_dir;  // empty: nothing goes to disk
    size_t cache_dir_size = size_t{16} << 30;
    size_t cache_dir_rate = size_t{512} << 20;  // bytes written per second
    size_t cache_host = 0;                      // host memory that stands in for the folder, if there is none
    std::string model_identity;
    DraftMode draft = DraftMode::kAuto;
    std::vector<Token> stop_tokens;
    std::function<void(const RequestSummary&)> on_request_end;  // called on the engine thread
};

// Runs every request on one thread of its own. All methods may be called from any thread.
class Engine {
public:
    // Throws one line that names the cause if the options cannot be met.
    Engine(std::unique_ptr<Backend> backend, const EngineOptions& options);
    // Ends open generations with an error, and finishes pending writes to the cache folder.
    ~Engine();

    // The most tokens, prompt and reply together, that one request may hold.
    [[nodiscard]] int context() const;
    // As of the last step. It never waits for the one under way.
    [[nodiscard]] EngineStatus status() const;

    // The prompt must be non-empty and within the vocabulary. Throws QueueFull or ContextLengthExceeded.
    std::unique_ptr<Generation> submit(GenerationRequest request);

private:
    class Loop;
    std::unique_ptr<Loop> loop_;
};

}  // namespace reprise
