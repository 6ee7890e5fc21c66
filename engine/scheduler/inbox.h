#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "engine/bell.h"
#include "engine/generation.h"

namespace reprise {

class Channel;

struct Arrival {
    GenerationRequest request;
    std::shared_ptr<Channel> channel;
    std::chrono::steady_clock::time_point time;
};

// Where other threads meet the engine thread. Own it through a shared pointer: generations may outlive the engine.
class Inbox : public std::enable_shared_from_this<Inbox> {
public:
    // At most `capacity` requests are open at once, but for the further choices of the last to find a place.
    explicit Inbox(int capacity) : capacity_(capacity) {}

    // Throws QueueFull.
    std::unique_ptr<Generation> submit(GenerationRequest request, std::chrono::steady_clock::time_point now);
    // A request has ended or been cancelled.
    void vacate();
    void wake() { bell_.ring(); }

    // The requests that run or wait.
    int open();
    bool has_arrivals();
    std::vector<Arrival> take();
    // Returns once there has been a submission or a `wake` since it last returned.
    void sleep() { bell_.wait(); }

private:
    std::mutex mutex_;
    Bell bell_;
    std::vector<Arrival> arrivals_;
    int capacity_;
    int open_ = 0;
};

}  // namespace reprise
