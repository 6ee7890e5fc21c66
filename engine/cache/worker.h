#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace reprise {

// A thread that runs tasks in order. Destroying it waits for them all.
class Worker {
public:
    Worker() : thread_([this](const std::stop_token& stop) { run(stop); }) {}

    void post(std::function<void()> task);

private:
    void run(const std::stop_token& stop);

    std::mutex mutex_;
    std::condition_variable_any signal_;
    std::deque<std::function<void()>> tasks_;
    std::jthread thread_;
};

}  // namespace reprise
