#include "server/commands/serve.h"

#include <semaphore.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>
#include <memory>
#include <utility>

#include "engine/hub/resolve.h"
#include "server/api/openai.h"
#include "server/api/request_options.h"
#include "server/http/access.h"
#include "server/http/http_server.h"
#include "server/routes.h"
#include "server/served_model.h"

namespace reprise {
namespace {

sem_t stop_requested;  // posting a semaphore is one of the few things that a signal handler may do

// The handler runs once, so the same signal again ends the process on the spot.
void on_stop_signal(void (*handler)(int)) {
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
}

std::unique_ptr<ServedModel> load(const Config& config) {
    ModelFile file = open_model_file(resolve_model(config.model), config.quantize);
    ReplyOptions defaults;
    try {
        defaults = read_defaults(config.request_defaults, file.chat.sampling, file.config.vocab);
    } catch (const ApiError& error) {
        throw ConfigError(config.config_file + ", [defaults]: " + error.what());
    }
    return std::make_unique<ServedModel>(config, std::move(file), std::move(defaults));
}

}  // namespace

void serve(const Config& config) {
    on_stop_signal([](int) { std::_Exit(EXIT_SUCCESS); });  // while loading there is nothing to save
    std::unique_ptr<ServedModel> model;                     // outlives the connections that use it
    HttpServer http(config, openai::error_json);
    model = load(config);

    sem_init(&stop_requested, 0, 0);
    on_stop_signal([](int) { sem_post(&stop_requested); });
    http.open(make_routes(*model));
    if (config.api_key.empty() && !is_loopback(config.host)) {
        spdlog::warn("There is no --api-key, so anyone who can reach {} may use this server", config.host);
    }
    spdlog::info("Serving {} at {}", model->name(), http.url());
    while (sem_wait(&stop_requested) != 0) continue;
    spdlog::info("Stopping");
}

}  // namespace reprise
