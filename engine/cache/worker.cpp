#include "engine/cache/worker.h"

#include <utility>

namespace reprise {

void Worker::post(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    signal_.notify_one();
}

void Worker::run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (signal_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
        const std::function<void()> task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        task();
        lock.lock();
    }
}

}  // namespace reprise
