#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/cache/checkpoint.h"

namespace reprise {

using Digest = std::array<uint64_t, 2>;

// One file in the cache folder: a state, or a page up to `position`. docs/cache.md gives the format.
struct DiskEntry {
    uint64_t identity = 0;
    Pool pool = Pool::kState;
    int position = 0;
    Digest digest{};  // of the salt and the tokens before `position`

    auto operator<=>(const DiskEntry&) const = default;

    [[nodiscard]] std::string file_name() const;
    // Nothing if the file is not one of ours.
    static std::optional<DiskEntry> from_file_name(const std::string& name);
};

// Equal only for backends whose buffers mean the same.
uint64_t disk_identity(std::string_view model_identity, const BackendTraits& traits);

// Names the entries along one token sequence, which must outlive it.
class EntryNames {
public:
    EntryNames(uint64_t identity, const CacheKey& key);

    [[nodiscard]] DiskEntry at(Pool pool, int position) const;

private:
    uint64_t identity_;
    std::span<const Token> tokens_;
    std::vector<Digest> chain_;  // at the start of each page
};

size_t entry_file_size(size_t payload_size);
// The file appears whole or not at all. Both throw the reason for a failure.
void write_entry(const std::filesystem::path& folder, const DiskEntry& entry, std::span<const std::byte> payload);
void read_entry(const std::filesystem::path& folder, const DiskEntry& entry, std::span<std::byte> payload);
// What `write_entry` leaves behind if it is killed.
bool is_unfinished_entry(const std::string& name);

}  // namespace reprise
