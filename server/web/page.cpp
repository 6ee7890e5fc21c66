#include "server/web/page.h"

#include "server/web/assets.h"

namespace reprise::web {
namespace {

// The page may load nothing from elsewhere, and the browser refuses to turn any string into HTML or script for it.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

std::string content_type(std::string_view name) {
    if (name.ends_with(".html")) return "text/html; charset=utf-8";
    if (name.ends_with(".css")) return "text/css; charset=utf-8";
    if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
    return name.ends_with(".svg") ? "image/svg+xml" : "application/octet-stream";
}

HttpResponse respond(const Asset& asset) {
    return {.body = std::string(asset.text),
            .content_type = content_type(asset.name),
            .headers = {{"Content-Security-Policy", kPolicy},
                        {"X-Content-Type-Options", "nosniff"},
                        {"Cache-Control", "no-cache"}}};
}

}  // namespace

std::vector<Route> routes(const std::function<std::string(const ApiError&)>& error_json) {
    std::vector<Route> all;
    for (const Asset& asset : assets()) {
        all.push_back({.method = "GET",
                       .path = asset.name == "index.html" ? "/" : "/web/" + std::string(asset.name),
                       .handle = [asset](const HttpRequest& /*request*/) { return respond(asset); },
                       .error_json = error_json,
                       .needs_key = false});
    }
    return all;
}

}  // namespace reprise::web
