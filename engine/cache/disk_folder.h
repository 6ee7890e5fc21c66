#pragma once

#include <cstddef>
#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/cache/disk_entry.h"

namespace reprise {

// The cache folder's entries, kept under a size by dropping the least recently used. Files that are not entries are
// left alone. Any thread may call it, but only one may write.
class DiskFolder {
public:
    // Throws one line if the folder cannot be made or written. With no path, entries are kept in memory.
    DiskFolder(std::filesystem::path path, size_t size_limit, uint64_t identity);

    [[nodiscard]] size_t size_limit() const { return size_limit_; }
    // These two never wait for the disk.
    [[nodiscard]] bool contains(const DiskEntry& entry) const;
    // The highest position up to `limit` at which any sequence has an entry, or 0.
    [[nodiscard]] int last_position(Pool pool, int limit) const;

    // These two log a failure, and return false.
    bool write(const DiskEntry& entry, std::span<const std::byte> payload);
    bool read(const DiskEntry& entry, std::span<std::byte> payload);
    // Marks an entry as just used, if it is there.
    void touch(const DiskEntry& entry);

private:
    struct File {
        DiskEntry entry;
        size_t size = 0;
        std::shared_ptr<const std::vector<std::byte>> payload;  // if there is no path
    };

    bool read_from_memory(const DiskEntry& entry, std::span<std::byte> payload) const;
    void scan();
    void add(const File& file);
    void remove(const DiskEntry& entry);
    void make_room(size_t bytes);

    std::filesystem::path path_;
    size_t size_limit_;
    uint64_t identity_;
    bool write_failed_ = false;

    mutable std::mutex mutex_;
    std::list<File> files_;  // the least recently used first
    std::map<DiskEntry, std::list<File>::iterator> index_;
    size_t size_ = 0;
};

}  // namespace reprise
