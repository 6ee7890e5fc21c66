#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/config.h"
#include "server/http/exchange.h"

namespace reprise {

// Listens for as long as it lives, with a thread for each connection.
class HttpServer {
public:
    // Throws one line if the address cannot be had. `error_json` words the errors that belong to no route.
    HttpServer(const Config& config, std::function<std::string(const ApiError&)> error_json);
    // Ends open requests, and returns when no route is in use.
    ~HttpServer();

    // Called once. Until then every request is told that the server is not ready.
    void open(std::vector<Route> routes);

    [[nodiscard]] std::string url() const;

private:
    class Listener;
    std::unique_ptr<Listener> listener_;
};

}  // namespace reprise
