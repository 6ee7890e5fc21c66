#include "server/monitoring/log.h"

#include <poll.h>
#include <spdlog/fmt/chrono.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <mutex>
#include <utility>

#include "engine/fit/table.h"
#include "server/json/json.h"
#include "server/json/tree.h"

namespace reprise {
namespace {

// Exists only for JSON logs. Its messages are JSON objects, whose members join the line's own.
constexpr const char* kFieldLogger = "fields";
constexpr int kReaderPatienceMs = 1000;

// Drops lines while nobody reads them, since a full pipe or a paused terminal would halt the engine and its watchdog.
class StandardError final : public spdlog::sinks::base_sink<std::mutex> {
    void sink_it_(const spdlog::details::log_msg& entry) override {
        pollfd output{.fd = STDERR_FILENO, .events = POLLOUT};
        if (poll(&output, 1, dropped_ == 0 ? kReaderPatienceMs : 0) == 0) {
            ++dropped_;
            return;
        }
        spdlog::memory_buf_t lines;
        if (dropped_ > 0) {
            const std::string text = fmt::format("The log was not read, and lost {} lines", std::exchange(dropped_, 0));
            formatter_->format({{}, spdlog::level::warn, text}, lines);
        }
        formatter_->format(entry, lines);
        std::fwrite(lines.data(), 1, lines.size(), stderr);
    }

    void flush_() override {}

    size_t dropped_ = 0;
};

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
    const auto sink = std::make_shared<StandardError>();
    spdlog::set_default_logger(std::make_shared<spdlog::logger>("reprise", sink));
    if (format == "json") {
        spdlog::register_logger(std::make_shared<spdlog::logger>(kFieldLogger, sink));
        spdlog::set_formatter(std::make_unique<JsonLines>());
    } else {
        spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %l %v");
    }
}

void log_plan(const Plan& plan) {
    const auto logger = spdlog::get(kFieldLogger);
    if (!logger) {
        for (const std::string& row : plan_table(plan)) spdlog::info(row);
        return;
    }
    Json fields = {{"message", "plan"},
                   {"device", plan.device},
                   {"layers", plan.layers},
                   {"cpu_layers", plan.gpu ? plan.offload.whole_layers : plan.layers},
                   {"cpu_expert_layers", plan.offload.expert_layers},
                   {"least_vram", plan.least_vram},
                   {"disk", plan.on_disk},
                   {"context", plan.context},
                   {"more_context", plan.advice},
                   {"slots", plan.slots},
                   {"kv_type", kKvTypeNames.at(static_cast<size_t>(plan.kv_type))},
                   {"cache_ram", plan.cache_ram},
                   {"cache_host", plan.cache_host}};
    for (const auto& [name, use] : {std::pair("gpu", plan.card), std::pair("host", plan.host)}) {
        fields[name] = {
            {"weights", use.weights}, {"workspace", use.workspace}, {"buffers", use.buffers}, {"limit", use.limit}};
    }
    fields["host"]["large_requests"] = plan.host.large_requests;
    fields["host"]["bookkeeping"] = plan.host.bookkeeping;
    logger->info(to_text(fields));
}

std::string log_label(const std::string& reply_id, const std::string& request_id) {
    return request_id + " " + reply_id;
}

void log_request(const RequestSummary& request) {
    const auto ms = [](double seconds) { return std::llround(seconds * 1000); };
    const size_t space = request.id.find(' ');
    const std::string request_id = request.id.substr(0, space);
    const std::string id = request.id.substr(space + 1);
    log_fields(
        {{"message", "request"},
         {"id", id},
         {"request_id", request_id},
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
        fmt::format(
            "{} request_id={} prompt={} matched={} restored={} replayed={} generated={} drafts={}/{} preempted={} "
            "queue_ms={} prompt_ms={} reply_ms={} finish={}",
            id, request_id, request.prompt_tokens, request.matched, request.restored, request.replayed,
            request.generated, request.drafts_accepted, request.drafts_offered, request.preemptions,
            ms(request.queue_seconds), ms(request.prompt_seconds), ms(request.reply_seconds), request.finish));
}

void log_refusal(const std::string& request_id, const std::string& route, int status, const std::string& code) {
    log_fields(
        {{"message", "refused"}, {"request_id", request_id}, {"route", route}, {"status", status}, {"code", code}},
        fmt::format("refused request_id={} route={} status={} code={}", request_id, route, status, code));
}

}  // namespace reprise
