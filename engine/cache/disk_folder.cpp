#include "engine/cache/disk_folder.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace reprise {

namespace fs = std::filesystem;

DiskFolder::DiskFolder(fs::path path, size_t size_limit, uint64_t identity, Room room)
    : path_(std::move(path)), size_limit_(size_limit), identity_(identity), room_(std::move(room)) {
    if (path_.empty()) return;
    try {
        if (fs::create_directories(path_)) fs::permissions(path_, fs::perms::owner_all);
        if (access(path_.c_str(), W_OK | X_OK) != 0) throw std::system_error(errno, std::generic_category());
        scan();
    } catch (const std::system_error& error) {
        throw std::runtime_error("Cannot use --cache-dir " + path_.string() + ": " + error.code().message() + ".");
    }
    make_room(0, 0, 0);
}

// A cache must not take the last bytes of a disk that others use too.
size_t DiskFolder::room_on_disk(const fs::path& path) {
    const fs::space_info space = fs::space(path);
    if (space.capacity == 0) return SIZE_MAX;  // some network file systems do not say
    const size_t spare = std::min<size_t>(space.capacity / 20, size_t{256} << 20);
    return space.available - std::min<size_t>(space.available, spare);
}

void DiskFolder::scan() {
    std::multimap<fs::file_time_type, File> by_use;
    int foreign = 0;
    for (const fs::directory_entry& file : fs::directory_iterator(path_)) {
        const std::string name = file.path().filename().string();
        std::error_code error;
        if (is_unfinished_entry(name)) fs::remove(file.path(), error);
        const std::optional<DiskEntry> entry = DiskEntry::from_file_name(name);
        const size_t size = file.file_size(error);
        if (!entry || error) continue;
        by_use.emplace(file.last_write_time(error), File{*entry, size});
        foreign += entry->identity != identity_ ? 1 : 0;
    }
    for (const auto& [time, file] : by_use) add(file);
    if (foreign > 0) {
        spdlog::warn("Skipped {} entries in {}: they come from other weights or arithmetic", foreign, path_.string());
    }
}

bool DiskFolder::contains(const DiskEntry& entry) const {
    const std::scoped_lock lock(mutex_);
    return index_.contains(entry);
}

int DiskFolder::last_position(Pool pool, int limit) const {
    const std::scoped_lock lock(mutex_);
    const auto after = index_.lower_bound({identity_, pool, limit + 1});
    if (after == index_.begin()) return 0;
    const DiskEntry& entry = std::prev(after)->first;
    return entry.identity == identity_ && entry.pool == pool ? entry.position : 0;
}

bool DiskFolder::write(const DiskEntry& entry, std::span<const std::byte> payload, size_t keep) {
    const File file{entry, entry_file_size(payload.size())};
    if (path_.empty()) {
        if (!make_room(file.size, SIZE_MAX, keep)) return false;
        add({entry, file.size, std::make_shared<std::vector<std::byte>>(payload.begin(), payload.end())});
        return true;
    }
    try {
        if (!make_room(file.size, room_(path_), keep)) throw std::system_error(ENOSPC, std::generic_category());
        write_entry(path_, entry, payload);
    } catch (const std::system_error& error) {
        // A full disk gets one line, not one for each request.
        if (!std::exchange(write_failed_, true)) {
            spdlog::warn("Cannot write to {}: {}", path_.string(), error.code().message());
        }
        return false;
    }
    write_failed_ = false;
    add(file);
    return true;
}

bool DiskFolder::read_from_memory(const DiskEntry& entry, std::span<std::byte> payload) const {
    std::unique_lock lock(mutex_);
    const auto found = index_.find(entry);
    if (found == index_.end()) return false;
    const auto held = found->second->payload;
    lock.unlock();
    std::ranges::copy(*held, payload.begin());
    return true;
}

bool DiskFolder::read(const DiskEntry& entry, std::span<std::byte> payload) {
    if (path_.empty()) return read_from_memory(entry, payload);
    try {
        read_entry(path_, entry, payload);
        return true;
    } catch (const std::runtime_error& error) {
        spdlog::warn("Skipped the cache entry {}: {}", (path_ / entry.file_name()).string(), error.what());
        remove(entry);
        return false;
    }
}

bool DiskFolder::touch(const DiskEntry& entry) {
    {
        const std::scoped_lock lock(mutex_);
        const auto found = index_.find(entry);
        if (found == index_.end()) return false;
        files_.splice(files_.end(), files_, found->second);
    }
    if (path_.empty()) return true;
    std::error_code error;
    fs::last_write_time(path_ / entry.file_name(), fs::file_time_type::clock::now(), error);
    const bool gone = error == std::errc::no_such_file_or_directory;
    if (gone) remove(entry);
    return !gone;
}

void DiskFolder::add(const File& file) {
    const std::scoped_lock lock(mutex_);
    index_[file.entry] = files_.insert(files_.end(), file);
    size_ += file.size;
}

void DiskFolder::remove(const DiskEntry& entry) {
    std::error_code ignored;
    if (!path_.empty()) fs::remove(path_ / entry.file_name(), ignored);
    std::list<File> removed;  // freed after the lock
    const std::scoped_lock lock(mutex_);
    if (const auto found = index_.extract(entry)) {
        size_ -= found.mapped()->size;
        removed.splice(removed.end(), files_, found.mapped());
    }
}

bool DiskFolder::make_room(size_t bytes, size_t room, size_t keep) {
    std::unique_lock lock(mutex_);
    const size_t limit = std::min(size_limit_, size_ + std::min(room, bytes));
    while (size_ + bytes > limit) {
        if (files_.size() <= keep) return false;
        const DiskEntry oldest = files_.front().entry;
        lock.unlock();
        remove(oldest);
        lock.lock();
    }
    return true;
}

}  // namespace reprise
