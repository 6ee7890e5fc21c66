#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "server/http/http_server.h"
#include "server/monitoring/metrics.h"

namespace reprise {

// Knows how the server is doing, and tells probes, scrapers and the log. No answer waits for the model.
class Monitor {
public:
    using Duration = std::chrono::duration<double>;

    explicit Monitor(const Config& config)
        : queue_(config.queue), several_keys_(config.api_keys.size() > 1), step_timeout_(config.step_timeout) {}

    // /live, /health, /metrics and /status.
    [[nodiscard]] std::vector<Route> routes() const;

    // The server is ready from now on. The engine must outlive the routes' use.
    void watch(const Engine& engine, std::string model);
    void begin_drain() { draining_ = true; }

    // To be called at this interval. Returns the cause once the engine is beyond help.
    std::optional<std::string> check();
    // The same, while the engine is being destroyed.
    std::optional<std::string> check_stopping();
    [[nodiscard]] Duration check_interval() const;

    void note_request(const RequestSummary& request);
    void note_refusal(const Refusal& refusal);

private:
    Duration time_without_progress(uint64_t step);
    [[nodiscard]] std::optional<ApiError> why_not_ready() const;
    [[nodiscard]] HttpResponse metrics() const;
    [[nodiscard]] HttpResponse status() const;

    const int queue_;
    const bool several_keys_;
    const Duration step_timeout_;
    const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
    Metrics metrics_;
    std::string model_;  // fixed once engine_ is set
    std::atomic<const Engine*> engine_ = nullptr;
    std::atomic<bool> draining_ = false;
    std::atomic<bool> stalled_ = false;
    uint64_t last_progress_ = 0;
    int checks_without_progress_ = 0;
};

}  // namespace reprise
