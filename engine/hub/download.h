#pragma once

#include <filesystem>
#include <string>

#include "engine/hub/cache.h"
#include "engine/hub/settings.h"

namespace reprise {

// Whether `path` exists and has the file's size.
bool is_complete(const std::filesystem::path& path, const HubFile& file);

// Puts a file among the cache's blobs once its size and checksum are right. Resumes where an earlier attempt stopped,
// and waits for any other process that is fetching the same file.
void download_blob(const HubSettings& settings, const RepoCache& cache, const std::string& url, const std::string& name,
                   const HubFile& file);

}  // namespace reprise
