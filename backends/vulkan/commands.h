#pragma once

#include <array>
#include <mutex>
#include <span>
#include <vector>

#include "backends/vulkan/api.h"

namespace reprise::vulkan {

class Commands;

// Submissions to one queue, which finish in order. At most two are unfinished, and each has one of two slots.
class Submitter {
public:
    // `computes` is false for a family that only copies. All that share a queue must share `queue_mutex`.
    Submitter(const Api& vk, VkDevice device, uint32_t family, bool computes, std::mutex& queue_mutex);
    ~Submitter();
    Submitter(const Submitter&) = delete;
    Submitter& operator=(const Submitter&) = delete;

    [[nodiscard]] size_t next_slot() const { return submitted_ % 2; }
    // One job for the kernel's watchdog, at the least. Mesa would merge several VkSubmitInfo of one call into one.
    // The commands must not be in the other slot.
    void submit(std::span<const Commands* const> commands);
    // For the oldest. Throws DeviceLost unless all of it ran.
    void wait();

private:
    friend Commands;

    struct Slot {
        VkFence fence = VK_NULL_HANDLE;
        std::vector<VkEvent> receipts;
    };

    const Api& vk_;
    VkDevice device_;
    bool computes_;
    std::mutex& queue_mutex_;
    VkQueue queue_ = VK_NULL_HANDLE;
    VkCommandPool pool_ = VK_NULL_HANDLE;
    std::array<Slot, 2> slots_;
    std::vector<VkCommandBuffer> handles_;
    size_t submitted_ = 0;
    size_t finished_ = 0;
};

// A command buffer that ends by setting an event, as a receipt. i915 cancels work that is late and still signals its
// fence. It may cancel any command buffer of a submission and run the next, so each has its own.
class Commands {
public:
    explicit Commands(const Submitter& owner);
    ~Commands();
    Commands(const Commands&) = delete;
    Commands& operator=(const Commands&) = delete;

    [[nodiscard]] VkCommandBuffer handle() const { return handle_; }
    void barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) const;
    // Shows the writes of `stage` to later commands and to the host.
    void end(VkPipelineStageFlags stage);

private:
    friend Submitter;

    const Submitter& owner_;
    VkCommandBuffer handle_ = VK_NULL_HANDLE;
    VkEvent receipt_ = VK_NULL_HANDLE;  // none on a queue that only copies, which has no events
};

}  // namespace reprise::vulkan
