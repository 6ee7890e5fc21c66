#pragma once

#include <string>

namespace reprise {

// Prints a model's dimensions, weight types and chat settings, as they would be loaded with `quantize`.
void inspect(const std::string& model, const std::string& quantize);

}  // namespace reprise
