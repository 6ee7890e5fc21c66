#pragma once

#include <string>

namespace reprise {

// Downloads the newest revision of owner/name[:quant], and prints its path in the cache.
void pull(const std::string& model);

}  // namespace reprise
