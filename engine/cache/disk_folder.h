#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/cache/disk_entry.h"

namespace reprise {

// The cache folder's entries, kept within a size and within the disk by dropping the least recently used. Files that
// are not entries are left alone. Any thread may call it, but only one may write.
class DiskFolder {
public:
    // The bytes that may still be written to the disk that holds a folder.
    using Room = std::function<size_t(const std::filesystem::path&)>;

    // Throws one line if the folder cannot be made or written. With no path, entries are kept in memory.
    DiskFolder(std::filesystem::path path, size_t size_limit, uint64_t identity, Room room = room_on_disk);

    [[nodiscard]] size_t size_limit() const { return size_limit_; }
    // These two never wait for the disk.
    [[nodiscard]] bool contains(const DiskEntry& entry) const;
    // The highest position up to `limit` at which any sequence has an entry, or 0.
    [[nodiscard]] int last_position(Pool pool, int limit) const;

    // These two log a failure, and return false. A write does not displace the `keep` entries that were used last.
    bool write(const DiskEntry& entry, std::span<const std::byte> payload, size_t keep);
    bool read(const DiskEntry& entry, std::span<std::byte> payload);
    // Marks an entry as just used. False if it is not there.
    bool touch(const DiskEntry& entry);

private:
    struct File {
        DiskEntry entry;
        size_t size = 0;
        std::shared_ptr<const std::vector<std::byte>> payload;  // if there is no path
    };

    bool read_from_memory(const DiskEntry& entry, std::span<std::byte> payload) const;
    static size_t room_on_disk(const std::filesystem::path& path);
    void scan();
    void add(const File& file);
    void remove(const DiskEntry& entry);
    bool make_room(size_t bytes, size_t room, size_t keep);

    std::filesystem::path path_;
    size_t size_limit_;
    uint64_t identity_;
    Room room_;
    bool write_failed_ = false;

    mutable std::mutex mutex_;
    std::list<File> files_;  // the least recently used first
    std::map<DiskEntry, std::list<File>::iterator> index_;
    size_t size_ = 0;
};

}  // namespace reprise
