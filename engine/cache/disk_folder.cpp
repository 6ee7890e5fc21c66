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

DiskFolder::DiskFolder(fs::path path, size_t size_limit, uint64_t identity)
    : path_(std::move(path)), size_limit_(size_limit), identity_(identity) {
    if (path_.empty()) return;
    try {
        if (fs::create_directories(path_)) fs::permissions(path_, fs::perms::owner_all);
        if (access(path_.c_str(), W_OK | X_OK) != 0) throw std::system_error(errno, std::generic_category());
        scan();
    } catch (const std::system_error& error) {
        throw std::runtime_error("Cannot use --cache-dir " + path_.string() + ": " + error.code().message() + ".");
    }
    make_room(0);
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

bool DiskFolder::write(const DiskEntry& entry, std::span<const std::byte> payload) {
    const File file{entry, entry_file_size(payload.size())};
    make_room(file.size);
    if (path_.empty()) {
        add({entry, file.size, std::make_shared<std::vector<std::byte>>(payload.begin(), payload.end())});
        return true;
    }
    try {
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

void DiskFolder::touch(const DiskEntry& entry) {
    {
        const std::scoped_lock lock(mutex_);
        const auto found = index_.find(entry);
        if (found == index_.end()) return;
        files_.splice(files_.end(), files_, found->second);
    }
    if (path_.empty()) return;
    std::error_code error;
    fs::last_write_time(path_ / entry.file_name(), fs::file_time_type::clock::now(), error);
    if (error == std::errc::no_such_file_or_directory) remove(entry);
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

void DiskFolder::make_room(size_t bytes) {
    while (true) {
        std::unique_lock lock(mutex_);
        if (files_.empty() || size_ + bytes <= size_limit_) return;
        const DiskEntry oldest = files_.front().entry;
        lock.unlock();
        remove(oldest);
    }
}

}  // namespace reprise
