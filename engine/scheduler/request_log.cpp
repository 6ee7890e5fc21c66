#include "engine/scheduler/request_log.h"

#include <spdlog/spdlog.h>

namespace reprise {

void log_request(const Sequence& sequence, std::string_view finish, TimePoint now) {
    const RequestReport& report = sequence.report;
    const auto ms = [](auto duration) { return std::chrono::duration<double, std::milli>(duration).count(); };
    const TimePoint started = report.started.value_or(now);
    const TimePoint first_token = report.first_token.value_or(now);
    spdlog::info(
        "{} prompt={} matched={} restored={} replayed={} generated={} drafts={}/{} preempted={} queue_ms={:.0f} "
        "prompt_ms={:.0f} reply_ms={:.0f} finish={}",
        sequence.request.id, sequence.prompt_length, report.matched, report.restored, report.replayed,
        sequence.generated(), report.drafts_accepted, report.drafts_offered, report.preemptions,
        ms(started - report.arrived), ms(first_token - started), ms(now - first_token), finish);
}

}  // namespace reprise
