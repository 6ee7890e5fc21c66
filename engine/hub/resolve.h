#pragma once

#include <filesystem>
#include <string>

namespace reprise {

// A path that exists is itself. Otherwise `model` is owner/name[:quant] on the Hugging Face hub: the result is its
// GGUF file or folder in the cache, downloaded first if it is not there. Throws one line that names the cause.
// A `quantize` that cannot be applied is refused before any download.
std::filesystem::path resolve_model(const std::string& model, const std::string& quantize = {});

// The same, but asks the hub for the newest revision even if an older one is cached.
std::filesystem::path update_model(const std::string& model);

}  // namespace reprise
