#include "server/http/http_server.h"

// The default backlog of 5 delays a burst of clients by a second.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
// Idle connections wake this often to see whether the server is stopping, and each wake interrupts the model's threads.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 250000
#include <httplib.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "server/http/access.h"

namespace reprise {
namespace {

using namespace std::chrono_literals;
using httplib::Request;
using httplib::Response;
using Handled = httplib::Server::HandlerResponse;

constexpr size_t kMaxBodyBytes = size_t{32} << 20;
// Many clients hear a refusal only once they have sent everything, so up to this much is read and thrown away.
constexpr size_t kMaxDiscardedBytes = size_t{256} << 20;
// Beyond slots and queue: for idle connections, refusals and /health.
constexpr int kSpareConnections = 1024;

// httplib's own pool either keeps every thread alive, or grows too late for a burst of clients.
class ThreadPerConnection final : public httplib::TaskQueue {
public:
    explicit ThreadPerConnection(int limit) : limit_(limit) {}

    bool enqueue(std::function<void()> serve) override {
        const std::scoped_lock lock(mutex_);
        if (running_ == limit_) return false;
        try {
            std::thread([this, serve = std::move(serve)] {
                serve();
                const std::scoped_lock ending(mutex_);
                if (--running_ == 0) idle_.notify_one();
            }).detach();
        } catch (const std::system_error&) {
            return false;  // the system has no thread to give
        }
        ++running_;
        return true;
    }

    void shutdown() override {
        std::unique_lock lock(mutex_);
        idle_.wait(lock, [this] { return running_ == 0; });
    }

private:
    const int limit_;
    int running_ = 0;
    std::mutex mutex_;
    std::condition_variable idle_;
};

// The usual soft limit of 1,024 open files is below the limit on connections.
void raise_open_file_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

ApiError client_left() {
    return {Status::kClientLeft, "The client closed the connection."};
}

ApiError too_large() {
    return {Status::kTooLarge, "The request body is over " + std::to_string(kMaxBodyBytes >> 20) + " MiB."};
}

// Reading the body ourselves keeps httplib from taking what `curl -d` sends for a form, which it limits to 8 KiB.
void read_body(const Request& request, const Response& response, const httplib::ContentReader& reader,
               RequestBody& body) {
    if (request.is_multipart_form_data()) throw ApiError(Status::kBadRequest, "The body must be JSON, not a form.");
    size_t size = 0;
    bool kept = true;
    const bool whole = reader([&](const char* bytes, size_t count) {
        size += count;
        kept = kept && size <= kMaxBodyBytes && body.append({bytes, count});
        if (!kept) body.release();
        return true;
    });
    if (size > kMaxBodyBytes || response.status == static_cast<int>(Status::kTooLarge)) throw too_large();
    if (!whole) throw ApiError(Status::kBadRequest, "The request body is cut short, or in an unknown encoding.");
    if (!kept) throw ApiError(Status::kTooManyRequests, "Too many large requests are arriving. Try again shortly.");
}

void send_events(const Request& request, Response& response, std::function<void(const Send&)> stream) {
    response.set_header("Cache-Control", "no-cache");
    response.set_header("X-Accel-Buffering", "no");  // or nginx holds the events back
    const auto provide = [stream = std::move(stream)](size_t /*offset*/, httplib::DataSink& sink) {
        try {
            stream([&](std::string_view bytes) {
                if (!sink.write(bytes.data(), bytes.size())) throw client_left();
            });
        } catch (const std::exception&) {
            return false;  // nothing more can be said, so drop the connection
        }
        sink.done();
        return true;
    };
    if (request.version == "HTTP/1.0") {  // it has no chunks, and closes the connection instead
        response.set_content_provider("text/event-stream", provide);
    } else {
        response.set_chunked_content_provider("text/event-stream", provide);
    }
}

void answer_preflight(const Request& request, Response& response) {
    response.status = static_cast<int>(Status::kNoContent);
    response.set_header("Access-Control-Allow-Methods", "GET, POST");
    response.set_header("Access-Control-Allow-Headers", request.get_header_value("Access-Control-Request-Headers"));
    response.set_header("Access-Control-Max-Age", "600");
}

}  // namespace

class HttpServer::Listener {
public:
    Listener(const Config& config, std::function<std::string(const ApiError&)> error_json)
        : config_(config), error_json_(std::move(error_json)) {
        // httplib percent-decodes every header, so that is the form in which the key arrives.
        if (std::string key = httplib::decode_path_component(config.api_key); !key.empty())
            config_.api_key = std::move(key);
        raise_open_file_limit();
        set_options();
        set_handlers();
        bind();
        thread_ = std::jthread([this] { server_.listen_after_bind(); });
        server_.wait_until_ready();
    }

    ~Listener() {
        stopping_ = true;
        server_.stop();
    }

    void open(std::vector<Route> routes) {
        routes_ = std::move(routes);
        ready_ = true;
    }

    [[nodiscard]] std::string address() const {
        const bool ipv6 = config_.host.find(':') != std::string::npos;
        return (ipv6 ? "[" + config_.host + "]" : config_.host) + ":" + std::to_string(config_.port);
    }

private:
    void set_options() {
        server_.new_task_queue = [this] {
            return new ThreadPerConnection(config_.slots + config_.queue + kSpareConnections);
        };
        // The default, SO_REUSEPORT, would let a second server share the port unnoticed.
        server_.set_socket_options(
            [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
        server_.set_tcp_nodelay(true);
        server_.set_payload_max_length(kMaxDiscardedBytes);
        server_.set_read_timeout(10s);
        server_.set_write_timeout(30s);
        // Longer than clients and load balancers keep theirs, so that none sends into a connection as it closes.
        server_.set_keep_alive_timeout(75s);
        server_.set_keep_alive_max_count(10000);
    }

    void set_handlers() {
        server_.set_pre_routing_handler([this](const Request& request, Response& response) {
            admit_origin(request, response);
            if (request.method == "OPTIONS") {
                answer_preflight(request, response);
                return Handled::Handled;
            }
            admit_to_route(request);
            if (request.method == "POST") return Handled::Unhandled;  // on to the handler that reads a body
            RequestBody none(body_bytes_);
            respond(request, response, none);
            return Handled::Handled;
        });
        server_.Post(".*", [this](const Request& request, Response& response, const httplib::ContentReader& reader) {
            RequestBody body(body_bytes_);
            read_body(request, response, reader, body);
            respond(request, response, body);
        });
        server_.set_exception_handler([this](const Request& request, Response& response, const std::exception_ptr& e) {
            try {
                std::rethrow_exception(e);
            } catch (const ApiError& error) {
                refuse(request, response, error);
            } catch (const std::exception& error) {
                refuse(request, response, {Status::kInternalError, error.what()});
            }
        });
        // What httplib itself refuses comes with no body.
        server_.set_error_handler([this](const Request& request, Response& response) {
            if (!response.body.empty()) return Handled::Unhandled;
            const std::string reason = httplib::status_message(response.status);
            refuse(request, response, {static_cast<Status>(response.status), "Bad HTTP request: " + reason + "."});
            return Handled::Handled;
        });
    }

    void bind() {
        errno = 0;
        if (config_.port == 0) {
            config_.port = std::max(server_.bind_to_any_port(config_.host), 0);
            if (config_.port != 0) return;
        } else if (server_.bind_to_port(config_.host, config_.port)) {
            return;
        }
        const bool from_bind = errno == EADDRINUSE || errno == EADDRNOTAVAIL || errno == EACCES;
        const std::string cause = from_bind ? std::generic_category().message(errno) : "unknown host";
        throw std::runtime_error("cannot listen on " + address() + ": " + cause + " (see --host and --port)");
    }

    [[nodiscard]] const Route* find_route(std::string_view path) const {
        if (!ready_) return nullptr;
        const auto found = std::ranges::find_if(routes_, [&](const Route& route) {
            const std::string_view pattern = route.path;
            return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1)) : path == pattern;
        });
        return found == routes_.end() ? nullptr : &*found;
    }

    void admit_origin(const Request& request, Response& response) const {
        const std::string origin = request.get_header_value("Origin");
        check_origin_and_host(config_, origin, request.get_header_value("Host"));
        if (origin.empty()) return;
        response.set_header("Access-Control-Allow-Origin", origin);
        response.set_header("Access-Control-Expose-Headers", "Retry-After");
        response.set_header("Vary", "Origin");
    }

    // Refuses all that can be refused before the body is read.
    void admit_to_route(const Request& request) const {
        if (!ready_) throw ApiError(Status::kUnavailable, "The model is still loading.", {}, "model_loading");
        const Route* route = find_route(request.path);
        if (route == nullptr) throw ApiError(Status::kNotFound, "There is no endpoint " + request.path + ".");
        if (route->needs_key) {
            check_api_key(config_, request.get_header_value("Authorization"), request.get_header_value("X-Api-Key"));
        }
        if (route->method != (request.method == "HEAD" ? "GET" : request.method)) {
            throw ApiError(Status::kMethodNotAllowed, request.path + " takes " + route->method + " requests.");
        }
        if (request.get_header_value_u64("Content-Length") > kMaxBodyBytes) throw too_large();
    }

    void respond(const Request& request, Response& response, RequestBody& body) const {
        const auto check_connection = [this, closed = request.is_connection_closed] {
            if (stopping_) throw ApiError(Status::kUnavailable, "The server is shutting down.");
            if (closed()) throw client_left();
        };
        HttpResponse reply = find_route(request.path)->handle({body, check_connection});
        response.status = static_cast<int>(Status::kOk);  // or httplib would cut the reply to a Range header
        for (const auto& [name, value] : reply.headers) response.set_header(name, value);
        if (reply.stream) {
            send_events(request, response, std::move(reply.stream));
        } else {
            response.set_content(std::move(reply.body), reply.content_type);
        }
    }

    void refuse(const Request& request, Response& response, const ApiError& error) const {
        const Route* route = find_route(request.path);
        response.status = static_cast<int>(error.status);
        response.set_content(route != nullptr ? route->error_json(error) : error_json_(error), "application/json");
        switch (error.status) {
            case Status::kUnauthorized: response.set_header("WWW-Authenticate", "Bearer"); break;
            case Status::kTooManyRequests:
            case Status::kUnavailable: response.set_header("Retry-After", "1"); break;
            default: break;
        }
    }

    Config config_;  // with the port that was really bound
    std::function<std::string(const ApiError&)> error_json_;
    std::vector<Route> routes_;  // fixed once ready_ is set
    std::atomic<bool> ready_ = false;
    std::atomic<bool> stopping_ = false;
    std::atomic<size_t> body_bytes_ = 0;
    httplib::Server server_;
    std::jthread thread_;
};

HttpServer::HttpServer(const Config& config, std::function<std::string(const ApiError&)> error_json)
    : listener_(std::make_unique<Listener>(config, std::move(error_json))) {}

HttpServer::~HttpServer() = default;

void HttpServer::open(std::vector<Route> routes) {
    listener_->open(std::move(routes));
}

std::string HttpServer::url() const {
    return "http://" + listener_->address();
}

}  // namespace reprise
