#include "engine/hub/resolve.h"

#include <algorithm>
#include <cctype>

#include "engine/files/errors.h"
#include "engine/files/quantize_plan.h"
#include "engine/hub/repository.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// An owner's or a repository's name.
bool is_hub_word(std::string_view word) {
    const auto inner = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
    return !word.empty() && word.size() <= 96 && std::ranges::all_of(word, inner) && !word.starts_with('.') &&
           !word.starts_with('-') && word.find("--") == std::string::npos && word.find("..") == std::string::npos;
}

fs::path find_on_hub(const std::string& model, bool update, bool to_quantize) {
    const size_t colon = model.find(':');
    const std::string name = model.substr(0, colon);
    const std::string quant = colon == std::string::npos ? "" : model.substr(colon + 1);
    const size_t slash = name.find('/');
    if (slash == std::string::npos || !is_hub_word(name.substr(0, slash)) || !is_hub_word(name.substr(slash + 1))) {
        fail("no such file or folder (a model on the hub is named owner/name[:quant])");
    }
    const Repository repository(HubSettings::from_environment(), name, quant);
    if (update) return repository.download_newest();
    if (const auto cached = repository.find_cached()) return *cached;
    // A typo in models/mine must not fetch a stranger's model.
    if (quant.empty() && (name.ends_with(".gguf") || fs::is_directory(name.substr(0, slash)))) {
        fail("no such file or folder (if it is a model on the hub, run 'reprise pull {}' first)", model);
    }
    return repository.download_newest(to_quantize);
}

fs::path find_model(const std::string& model, bool update, bool to_quantize) {
    try {
        return fs::exists(model) ? fs::path(model) : find_on_hub(model, update, to_quantize);
    } catch (const std::exception& error) {
        fail("{}: {}", model, error.what());
    }
}

}  // namespace

std::filesystem::path resolve_model(const std::string& model, const std::string& quantize) {
    if (!quantize.empty()) check_quantization(quantize);
    return find_model(model, false, !quantize.empty());
}

std::filesystem::path update_model(const std::string& model) {
    return find_model(model, true, false);
}

}  // namespace reprise
