#include "server/monitoring/monitor.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/openai.h"
#include "server/monitoring/log.h"

namespace reprise {
namespace {

Json describe(const RunningRequest& request) {
    return {{"phase", request.reading ? "prompt" : "reply"},
            {"prompt_tokens", request.prompt_tokens},
            {"position", request.position},
            {"cached_tokens", request.cached_tokens},
            {"generated_tokens", request.generated}};
}

Json describe(const WorkTotals& totals) {
    return {{"requests", totals.ended_requests},       {"prompt_tokens", totals.prompt_tokens},
            {"cached_tokens", totals.cached_tokens},   {"generated_tokens", totals.generated},
            {"drafts_offered", totals.drafts_offered}, {"drafts_accepted", totals.drafts_accepted}};
}

}  // namespace

std::vector<Route> Monitor::routes() const {
    const auto get = [](const char* path, bool needs_key, std::function<HttpResponse()> answer) {
        const auto handle = [answer = std::move(answer)](const HttpRequest& /*request*/) { return answer(); };
        return Route{"GET", path, handle, openai::error_json, needs_key};
    };
    const auto ok = [] { return HttpResponse{R"({"status":"ok"})"}; };
    const auto health = [this, ok] {
        if (const std::optional<ApiError> error = why_not_ready()) throw ApiError(*error);
        return ok();
    };
    return {get("/live", false, ok), get("/health", false, health),
            get("/metrics", false, [this] { return metrics(); }), get("/status", true, [this] { return status(); })};
}

void Monitor::watch(const Engine& engine, std::string model) {
    model_ = std::move(model);
    engine_ = &engine;
}

// Each check takes a core from the model for a moment.
Monitor::Duration Monitor::check_interval() const {
    return std::min(step_timeout_ / 10, Duration(1));
}

// Time is counted in checks, so that a process that was suspended does not take that for a hang.
std::optional<std::string> Monitor::check() {
    const EngineStatus status = engine_.load()->status();
    if (!status.device_lost.empty()) return status.device_lost;
    const bool same_step = status.step != 0 && status.step == last_step_;
    last_step_ = status.step;
    checks_in_step_ = same_step ? checks_in_step_ + 1 : 0;

    const Duration taken = checks_in_step_ * check_interval();
    const bool stalled = taken >= step_timeout_ / 2;
    if (!stalled_.exchange(stalled) && stalled) spdlog::warn("A step has taken {:.1f} s so far", taken.count());
    if (taken < step_timeout_) return std::nullopt;
    return fmt::format("a step did not finish in {} s (see --step-timeout)", step_timeout_.count());
}

void Monitor::note_request(const RequestSummary& request) {
    metrics_.count_request(request);
    log_request(request);
}

void Monitor::note_refusal(const Refusal& refusal) {
    if (refusal.route == "/health") return;  // probes would fill the log while a model loads
    const int status = static_cast<int>(refusal.error.status);
    metrics_.count_refusal(status);
    // The message may quote the request.
    log_refusal(refusal.request_id, refusal.route, status, refusal.error.code);
}

std::optional<ApiError> Monitor::why_not_ready() const {
    if (engine_ == nullptr) return still_loading();
    if (draining_) return shutting_down();
    if (stalled_) return ApiError(Status::kUnavailable, "The engine is stalled in a step.", {}, "engine_stalled");
    return std::nullopt;
}

HttpResponse Monitor::metrics() const {
    const Engine* engine = engine_;
    return {.body = engine == nullptr ? metrics_.text({}, false, std::nullopt)
                                      : metrics_.text(model_, !why_not_ready(), engine->status()),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

HttpResponse Monitor::status() const {
    const Engine* engine = engine_;
    if (engine == nullptr) throw still_loading();
    const EngineStatus status = engine->status();
    Json requests = Json::array();
    for (const RunningRequest& request : status.running) requests.push_back(describe(request));
    const auto uptime = std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - started_);
    const char* serving = stalled_ ? "stalled" : "ready";
    return {to_text({{"model", model_},
                     {"state", draining_ ? "draining" : serving},
                     {"uptime_seconds", uptime.count()},
                     {"context", engine->context()},
                     {"slots", {{"total", status.slots}, {"busy", requests.size()}, {"requests", requests}}},
                     {"queue", {{"waiting", status.waiting}, {"limit", queue_}}},
                     {"cache", {{"used_bytes", status.cached_bytes}, {"budget_bytes", status.cache_budget}}},
                     {"memory", {{"running_bytes", status.running_bytes}, {"total_bytes", status.memory}}},
                     {"totals", describe(status.totals)}})};
}

}  // namespace reprise
