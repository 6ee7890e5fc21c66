#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

namespace reprise {

// On Linux, these read /proc and /sys below `root`.

// The physical cores in this process's affinity mask, capped by its control groups' CPU quotas. On a Mac, the cores
// that are not efficiency cores.
int usable_cores(const std::filesystem::path& root = "/");

// Bytes that this process can still take without swapping or passing its control groups' limits.
size_t available_memory(const std::filesystem::path& root = "/");

// What is free of the memory that firmware sets aside for an AMD APU, given its DRM device's numbers. Otherwise 0.
size_t free_carve_out(int64_t major, int64_t minor, const std::filesystem::path& root = "/");

// Bytes that this process can still map, used or not, within `ulimit -v` and `ulimit -d`. SIZE_MAX if there is no
// limit.
size_t available_addresses(const std::filesystem::path& root = "/");

// How many more files this process may open.
size_t available_files();

// What a plan leaves for a server's connections, and for their requests apart from states and pages.
struct ServerRoom {
    size_t bytes = size_t{1} << 30;
    size_t stack_addresses = SIZE_MAX;
};

}  // namespace reprise
