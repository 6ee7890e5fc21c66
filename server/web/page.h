#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/http/exchange.h"

namespace reprise::web {

// The chat page at /, and its files below /web/. They hold no secret, so they need no key; the page asks for one.
std::vector<Route> routes(const std::function<std::string(const ApiError&)>& error_json);

}  // namespace reprise::web
