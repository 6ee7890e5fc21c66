#include "backends/system/prefaulter.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>

#include "backends/system/mapped_memory.h"

namespace reprise {
namespace {

constexpr size_t kSliceBytes = size_t{1} << 20;
constexpr auto kCalm = std::chrono::milliseconds(20);
constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE. Before Linux 5.14 it fails, and first use backs the memory.

// Other threads may be writing, so no byte is touched. A call holds up the process's mmaps, so it takes one page.
void populate(std::span<std::byte> memory) {
    for (size_t at = 0; at < memory.size(); at += system_page_bytes()) madvise(&memory[at], 1, kPopulateWrite);
}

}  // namespace

Prefaulter::Prefaulter() : thread_([this](const std::stop_token& stop) { work(stop); }) {
    const sched_param no_priority{};
    pthread_setschedparam(thread_.native_handle(), SCHED_IDLE, &no_priority);
}

void Prefaulter::add(std::span<std::byte> memory) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(memory);
    wake_.notify_one();
}

void Prefaulter::forget(const std::byte* end) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(queue_, [&](std::span<std::byte> memory) { return memory.data() + memory.size() == end; });
}

void Prefaulter::work(const std::stop_token& stop) {
    for (unsigned seen = 0; !stop.stop_requested();) {
        if (seen % 2 == 1 || seen != changes_) {
            seen = changes_;
            std::this_thread::sleep_for(kCalm);
            continue;
        }
        std::unique_lock lock(mutex_);
        if (!wake_.wait(lock, stop, [&] { return !queue_.empty(); }) || seen != changes_) continue;
        const std::span<std::byte> slice = queue_.front().first(std::min(kSliceBytes, queue_.front().size()));
        queue_.front() = queue_.front().subspan(slice.size());
        if (queue_.front().empty()) queue_.pop_front();
        lock.unlock();
        populate(slice);
    }
}

}  // namespace reprise
