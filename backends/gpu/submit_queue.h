#pragma once

#include <vector>

#include "backends/gpu/device.h"

namespace reprise::gpu {

// Gathers recordings into short submissions, and keeps to the device's limit of two unfinished ones. That limit is also
// what keeps i915's watchdog away, which counts the time that work spends in the queue.
class SubmitQueue {
public:
    // Stands for all that had been submitted when it was given out.
    using Ticket = size_t;

    explicit SubmitQueue(Device& device) : device_(device) {}

    // What a submission may take by the estimates of work_time.h. The rest is for pieces that come out uneven.
    [[nodiscard]] double most_seconds() const { return device_.info().watchdog_seconds / 8; }

    void add(const Recording& recording, double seconds = 0) {
        queued_.push_back(&recording);
        seconds_.push_back(seconds);
    }

    // Drops what a step that failed has left unsubmitted, and waits for any part of it that has started.
    void clear() {
        if (queued_.empty()) return;
        forget();
        drain();
    }

    Ticket submit() {
        for (size_t first = 0, end = 0; first < queued_.size(); first = end) {
            double seconds = seconds_[end++];
            while (end < queued_.size() && (seconds += seconds_[end]) <= most_seconds()) ++end;
            if (submitted_ == finished_ + 2) wait(finished_ + 1);
            device_.replay(std::span(queued_).subspan(first, end - first));
            ++submitted_;
        }
        forget();
        return submitted_;
    }

    void wait(Ticket ticket) {
        while (finished_ < ticket) {
            ++finished_;
            device_.wait();
        }
    }

    void drain() { wait(submitted_); }

private:
    void forget() {
        queued_.clear();
        seconds_.clear();
    }

    Device& device_;
    std::vector<const Recording*> queued_;
    std::vector<double> seconds_;
    Ticket submitted_ = 0;
    Ticket finished_ = 0;
};

}  // namespace reprise::gpu
