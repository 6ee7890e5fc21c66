#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace reprise {

// Wakes one thread that waits for news from many. A ring while it is not waiting is kept for its next wait.
class Bell {
public:
    void ring() {
        {
            const std::scoped_lock lock(mutex_);
            rung_ = true;
        }
        signal_.notify_one();
    }

    void wait() {
        std::unique_lock lock(mutex_);
        signal_.wait(lock, [&] { return rung_; });
        rung_ = false;
    }

    void wait(std::chrono::milliseconds timeout) {
        std::unique_lock lock(mutex_);
        signal_.wait_for(lock, timeout, [&] { return rung_; });
        rung_ = false;
    }

private:
    std::mutex mutex_;
    std::condition_variable signal_;
    bool rung_ = false;
};

}  // namespace reprise
