#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/status.h"

namespace reprise {

// Prometheus metrics. Those that mean what vLLM's do have its names, which routers and dashboards know. Safe to use
// from many threads.
class Metrics {
public:
    Metrics();
    ~Metrics();

    void count_request(const RequestSummary& request);
    void count_refusal(int status);

    // In Prometheus's text format. There is no `engine` while the model loads.
    [[nodiscard]] std::string text(const std::string& model, bool ready,
                                   const std::optional<EngineStatus>& engine) const;

private:
    struct Collectors;
    std::unique_ptr<Collectors> collectors_;
};

}  // namespace reprise
