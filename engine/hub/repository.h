#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/hub/cache.h"
#include "engine/hub/settings.h"

namespace reprise {

// One model of a repository on the hub, and what the cache has of it.
class Repository {
public:
    Repository(HubSettings settings, std::string name, std::string quant);

    // The model's path if the cache has it. Uses the network only to complete what another program left there.
    [[nodiscard]] std::optional<std::filesystem::path> find_cached() const;
    // Brings the newest revision into the cache, and returns its path. `to_quantize` refuses a GGUF file.
    [[nodiscard]] std::filesystem::path download_newest(bool to_quantize = false) const;

private:
    [[nodiscard]] std::optional<std::filesystem::path> usable_snapshot(const std::string& commit) const;
    [[nodiscard]] std::filesystem::path complete_snapshot(const std::string& commit) const;
    [[nodiscard]] Listing listing(const std::string& commit) const;
    // Replaces `url` with that of the next page, if there is one.
    JsonValue ask(std::string& url) const;
    void require_network() const;

    HubSettings settings_;
    std::string name_;
    std::string quant_;
    RepoCache cache_;
};

}  // namespace reprise
