#pragma once

#include <string>

#include "server/json/field.h"
#include "server/served_model.h"

// The tokenizer's routes, in the words of vLLM and of llama.cpp. Each returns JSON, or throws ApiError.
namespace reprise {

std::string tokenize(const Field& body, const ServedModel& model);
std::string detokenize(const Field& body, const ServedModel& model);
Json tokenizer_info(const ServedModel& model);

}  // namespace reprise
