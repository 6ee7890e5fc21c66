#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "sampling/guide.h"

namespace reprise {

// What is known so far of the masks that were asked for.
struct KnownMasks {
    // For the token after the reply, and then after each guess. They end early at a guess that is not allowed, or
    // where time ran out.
    std::vector<Mask> masks;
    int repeats = 0;    // how many tokens in a row, at the end of the reply, had the same mask as the first
    std::string error;  // why there are none, and never will be
};

// Runs one reply's guide on a thread of its own, so that the engine never has to wait for a slow mask.
class MaskWorker {
public:
    // Starts on the first mask. `wake` is called, on that thread, when a mask that `collect` went without is ready.
    MaskWorker(std::shared_ptr<Guide> guide, std::function<void()> wake);
    // Leaves the thread to end by itself.
    ~MaskWorker();
    MaskWorker(const MaskWorker&) = delete;
    MaskWorker& operator=(const MaskWorker&) = delete;

    // `reply` begins with that of the last call. Masks that are already known are not made again.
    void ask(std::span<const Token> reply, std::span<const Token> guesses = {});
    // Waits for the masks, but only until `patience` has passed since the work on them began.
    KnownMasks collect(std::chrono::duration<double> patience);

private:
    struct Shared;
    std::shared_ptr<Shared> shared_;
};

}  // namespace reprise
