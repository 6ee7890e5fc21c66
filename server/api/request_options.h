#pragma once

#include <string>

#include "server/json/field.h"
#include "server/reply/options.h"

namespace reprise {

// Lays a request's sampling and stopping fields over `options`. The token limit can be 0 only if the reply
// `may_be_empty`. Throws ApiError.
ReplyOptions read_options(const Field& body, ReplyOptions options, int vocab, bool may_be_empty);

// Reads a field that a dialect has under another name.
void read_option(std::string_view option, const Field& field, ReplyOptions& options);

// As read_options, for the configuration's [defaults], where an unknown field is an error too.
ReplyOptions read_defaults(const std::string& json, const SamplingParams& model_defaults, int vocab);

}  // namespace reprise
