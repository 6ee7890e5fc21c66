#pragma once

#include <string_view>

#include "engine/scheduler/sequence.h"

namespace reprise {

// One line, with counts and times and none of the request's text.
void log_request(const Sequence& sequence, std::string_view finish, TimePoint now);

}  // namespace reprise
