#pragma once

#include <string>
#include <string_view>

#include "config/config.h"

namespace reprise {

// Throws one line if other machines could use the server with no key, unless that is asked for.
void check_exposure(const Config& config);

// Keeps web pages from using the server uninvited, directly or by pointing their own name at it. Takes the Origin and
// Host headers, empty if absent, and throws ApiError.
void check_origin_and_host(const Config& config, const std::string& origin, const std::string& host);

// Takes the Authorization and X-Api-Key headers, empty if absent. Returns the key that one of them holds, or nothing if
// the server has no keys. Throws ApiError.
std::string find_api_key(const Config& config, std::string_view authorization, std::string_view api_key);

}  // namespace reprise
