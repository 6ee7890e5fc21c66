#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "engine/hub/settings.h"

namespace reprise {

struct HttpResult {
    long status = 0;        // 0 if no reply came
    std::string error;      // empty if the status is 200 or 206 and the whole body arrived
    std::string next_page;  // from the Link header
};

// Takes a piece of the body, and where in the whole resource it starts. What it throws, http_get() throws.
using BodySink = std::function<void(uint64_t offset, std::string_view piece)>;

// Asks for the bytes from `offset` on; a server may send them all instead. The token goes only to the hub itself.
HttpResult http_get(const HubSettings& settings, const std::string& url, uint64_t offset, const BodySink& sink);

std::string escape_url_path(std::string_view path);

}  // namespace reprise
