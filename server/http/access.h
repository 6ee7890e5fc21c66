#pragma once

#include <string>
#include <string_view>

#include "config/config.h"

namespace reprise {

// Whether a host name or address, with no port, can only mean this machine.
bool is_loopback(const std::string& host);

// Keeps web pages from using the server uninvited, directly or by pointing their own name at it. Takes the Origin and
// Host headers, empty if absent, and throws ApiError.
void check_origin_and_host(const Config& config, const std::string& origin, const std::string& host);

// Takes the Authorization and X-Api-Key headers, empty if absent, and throws ApiError.
void check_api_key(const Config& config, std::string_view authorization, std::string_view api_key);

}  // namespace reprise
