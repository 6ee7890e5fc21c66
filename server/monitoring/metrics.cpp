#include "server/monitoring/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <vector>

namespace reprise {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Counters = prometheus::Family<prometheus::Counter>;

// From a GPU's token to a CPU's long prompt, in seconds.
prometheus::Histogram& add_histogram(prometheus::Registry& registry, const char* name, const char* help) {
    const prometheus::Histogram::BucketBoundaries buckets = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                                             1,     2.5,    5,     10,   25,    50,   100, 250,  1000};
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, buckets);
}

Counters& add_counters(prometheus::Registry& registry, const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

MetricFamily gauge(const char* name, const char* help, auto value) {
    return {name, help, MetricType::Gauge, {{.gauge = {static_cast<double>(value)}}}};
}

MetricFamily counter(const char* name, const char* help, int64_t value) {
    return {name, help, MetricType::Counter, {{.counter = {static_cast<double>(value)}}}};
}

std::vector<MetricFamily> describe(const EngineStatus& engine) {
    const WorkTotals& totals = engine.totals;
    // What the cache holds can be evicted, so it is no reason for a router to go elsewhere.
    const double in_use = std::max(static_cast<double>(engine.running.size()) / engine.slots,
                                   static_cast<double>(engine.running_bytes) / static_cast<double>(engine.memory));
    return {
        gauge("vllm:num_requests_running", "Requests that have a slot.", engine.running.size()),
        gauge("vllm:num_requests_waiting", "Requests that wait for a slot.", engine.waiting),
        gauge("vllm:kv_cache_usage_perc", "The share of slots or of memory in use, whichever is larger.", in_use),
        gauge("reprise:slots", "Requests that can run at once.", engine.slots),
        gauge("reprise:memory_bytes", "Memory for running and cached sequences together.", engine.memory),
        gauge("reprise:running_bytes", "Memory that running sequences hold.", engine.running_bytes),
        gauge("reprise:cache_bytes", "Memory that only the cache holds.", engine.cached_bytes),
        gauge("reprise:cache_budget_bytes", "The most that the cache may hold.", engine.cache_budget),
        counter("vllm:prompt_tokens_total", "Prompt tokens, cached or not.", totals.prompt_tokens),
        counter("vllm:generation_tokens_total", "Generated tokens.", totals.generated),
        counter("vllm:prefix_cache_queries_total", "Prompt tokens looked for in the cache.", totals.prompt_tokens),
        counter("vllm:prefix_cache_hits_total", "Prompt tokens that the cache spared.", totals.cached_tokens),
        counter("vllm:spec_decode_num_draft_tokens_total", "Draft tokens tried.", totals.drafts_offered),
        counter("vllm:spec_decode_num_accepted_tokens_total", "Draft tokens accepted.", totals.drafts_accepted),
        counter("vllm:num_preemptions_total", "Times that a request gave up its slot.", totals.preemptions),
    };
}

}  // namespace

struct Metrics::Collectors {
    prometheus::Registry registry;
    Counters& requests = add_counters(registry, "vllm:request_success_total", "Requests that the engine has ended.");
    Counters& refusals = add_counters(registry, "reprise:http_errors_total", "Responses with an error status.");
    prometheus::Histogram& queue = add_histogram(registry, "vllm:request_queue_time_seconds", "Waiting for a slot.");
    prometheus::Histogram& prompt = add_histogram(registry, "vllm:request_prefill_time_seconds", "Reading the prompt.");
    prometheus::Histogram& reply =
        add_histogram(registry, "vllm:request_decode_time_seconds", "From the first token to the last.");
    prometheus::Histogram& first_token =
        add_histogram(registry, "vllm:time_to_first_token_seconds", "From the queue to the first token.");
    prometheus::Histogram& per_token =
        add_histogram(registry, "vllm:request_time_per_output_token_seconds", "A reply's mean time between tokens.");
    prometheus::Histogram& whole =
        add_histogram(registry, "vllm:e2e_request_latency_seconds", "From the queue to the last token.");
};

Metrics::Metrics() : collectors_(std::make_unique<Collectors>()) {
    // A rate misses the first event of a series that does not start at 0.
    for (const char* reason : {"stop", "length", "abort", "error"})
        collectors_->requests.Add({{"finished_reason", reason}});
}

Metrics::~Metrics() = default;

void Metrics::count_request(const RequestSummary& request) {
    const std::string reason =
        request.finish == "cancelled" ? "abort" : request.finish.substr(0, request.finish.find(':'));
    const double to_first_token = request.queue_seconds + request.prompt_seconds;
    collectors_->queue.Observe(request.queue_seconds);
    if (request.generated > 0) {
        collectors_->prompt.Observe(request.prompt_seconds);
        collectors_->first_token.Observe(to_first_token);
    }
    if (reason == "stop" || reason == "length") {
        collectors_->reply.Observe(request.reply_seconds);
        collectors_->whole.Observe(to_first_token + request.reply_seconds);
        if (request.generated > 1) collectors_->per_token.Observe(request.reply_seconds / (request.generated - 1));
    }
    collectors_->requests.Add({{"finished_reason", reason}}).Increment();
}

void Metrics::count_refusal(int status) {
    collectors_->refusals.Add({{"status", std::to_string(status)}}).Increment();
}

std::string Metrics::text(const std::string& model, bool ready, const std::optional<EngineStatus>& engine) const {
    std::vector<MetricFamily> families;
    if (engine) {
        families = describe(*engine);
        std::ranges::move(collectors_->registry.Collect(), std::back_inserter(families));
    }
    for (MetricFamily& family : families) {
        for (prometheus::ClientMetric& metric : family.metric) metric.label.push_back({"model_name", model});
    }
    families.push_back(gauge("reprise:ready", "1 while /health answers 200.", ready));
    return prometheus::TextSerializer().Serialize(families);
}

}  // namespace reprise
