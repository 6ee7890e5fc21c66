#include "server/monitoring/log.h"

#include <spdlog/fmt/chrono.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "server/json/json.h"

namespace reprise {
namespace {

// Exists only for JSON logs. Its messages are JSON objects, whose members join the line's own.
constexpr const char* kFieldLogger = "fields";
constexpr std::string_view kBetweenIds = " request_id=";

class JsonLines final : public spdlog::formatter {
public:
    void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& line) override {
        const std::string_view payload(entry.payload.data(), entry.payload.size());
        const std::string object =
            entry.logger_name == kFieldLogger ? std::string(payload) : to_text({{"message", payload}});
        fmt::format_to(std::back_inserter(line), "{{\"time\":\"{:%FT%T}Z\",\"level\":\"{}\",{}\n",
                       std::chrono::floor<std::chrono::milliseconds>(entry.time),
                       spdlog::level::to_string_view(entry.level), object.substr(1));
    }

    [[nodiscard]] std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonLines>(); }
};

void log_fields(const Json& fields, const std::string& text) {
    if (const auto logger = spdlog::get(kFieldLogger)) {
        logger->info(to_text(fields));
    } else {
        spdlog::info(text);
    }
}

}  // namespace

void start_log(std::string_view format) {
    spdlog::set_default_logger(spdlog::stderr_logger_mt("reprise"));
    if (format == "json") {
        spdlog::stderr_logger_mt(kFieldLogger);
        spdlog::set_formatter(std::make_unique<JsonLines>());
    } else {
        spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %l %v");
    }
}

std::string log_label(const std::string& reply_id, const std::string& request_id) {
    return reply_id + std::string(kBetweenIds) + request_id;
}

void log_request(const RequestSummary& request) {
    const auto ms = [](double seconds) { return std::llround(seconds * 1000); };
    const size_t between = request.id.find(kBetweenIds);
    log_fields(
        {{"message", "request"},
         {"id", request.id.substr(0, between)},
         {"request_id", between == std::string::npos ? "" : request.id.substr(between + kBetweenIds.size())},
         {"prompt", request.prompt_tokens},
         {"matched", request.matched},
         {"restored", request.restored},
         {"replayed", request.replayed},
         {"generated", request.generated},
         {"drafts_accepted", request.drafts_accepted},
         {"drafts_offered", request.drafts_offered},
         {"preempted", request.preemptions},
         {"queue_ms", ms(request.queue_seconds)},
         {"prompt_ms", ms(request.prompt_seconds)},
         {"reply_ms", ms(request.reply_seconds)},
         {"finish", request.finish}},
        fmt::format("{} prompt={} matched={} restored={} replayed={} generated={} drafts={}/{} preempted={} "
                    "queue_ms={} prompt_ms={} reply_ms={} finish={}",
                    request.id, request.prompt_tokens, request.matched, request.restored, request.replayed,
                    request.generated, request.drafts_accepted, request.drafts_offered, request.preemptions,
                    ms(request.queue_seconds), ms(request.prompt_seconds), ms(request.reply_seconds), request.finish));
}

void log_refusal(const std::string& request_id, const std::string& route, int status, const std::string& code) {
    log_fields(
        {{"message", "refused"}, {"request_id", request_id}, {"route", route}, {"status", status}, {"code", code}},
        fmt::format("refused request_id={} route={} status={} code={}", request_id, route, status, code));
}

}  // namespace reprise
