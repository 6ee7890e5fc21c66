#pragma once

#include <string>

#include "server/json/field.h"
#include "server/reply/options.h"

namespace reprise {

// Lays a request's sampling and stopping fields over `options`. Throws ApiError.
ReplyOptions read_options(const Field& body, ReplyOptions options, int vocab);

// The same for the configuration's [defaults], where an unknown field is an error too.
ReplyOptions read_defaults(const std::string& json, const SamplingParams& model_defaults, int vocab);

}  // namespace reprise
