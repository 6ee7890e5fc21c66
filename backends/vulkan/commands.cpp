#include "backends/vulkan/commands.h"

#include "backends/device_lost.h"

namespace reprise::vulkan {

Submitter::Submitter(const Api& vk, VkDevice device, uint32_t family, bool computes, std::mutex& queue_mutex)
    : vk_(vk), device_(device), computes_(computes), queue_mutex_(queue_mutex) {
    vk_.GetDeviceQueue(device_, family, 0, &queue_);
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family};
    check(vk_.CreateCommandPool(device_, &pool, nullptr, &pool_), "create a command pool");
    const VkFenceCreateInfo create{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    for (Slot& slot : slots_) check(vk_.CreateFence(device_, &create, nullptr, &slot.fence), "create a fence");
}

Submitter::~Submitter() {
    for (const Slot& slot : slots_) vk_.DestroyFence(device_, slot.fence, nullptr);
    vk_.DestroyCommandPool(device_, pool_, nullptr);
}

void Submitter::submit(std::span<const Commands* const> commands) {
    Slot& slot = slots_[next_slot()];
    slot.receipts.clear();
    handles_.clear();
    for (const Commands* one : commands) {
        handles_.push_back(one->handle_);
        if (computes_) slot.receipts.push_back(one->receipt_);
    }
    const VkSubmitInfo work{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = static_cast<uint32_t>(handles_.size()),
                            .pCommandBuffers = handles_.data()};
    const std::scoped_lock lock(queue_mutex_);
    check(vk_.QueueSubmit(queue_, 1, &work, slot.fence), "submit work");
    ++submitted_;
}

void Submitter::wait() {
    const Slot& slot = slots_[finished_++ % 2];
    check(vk_.WaitForFences(device_, 1, &slot.fence, VK_TRUE, UINT64_MAX), "finish its work");
    check(vk_.ResetFences(device_, 1, &slot.fence), "reset a fence");
    for (VkEvent receipt : slot.receipts) {
        const VkResult status = vk_.GetEventStatus(device_, receipt);
        check(status, "finish its work");
        if (status != VK_EVENT_SET) throw DeviceLost("Vulkan could not finish its work: the driver cancelled it");
    }
    for (VkEvent receipt : slot.receipts) check(vk_.ResetEvent(device_, receipt), "reset an event");
}

Commands::Commands(const Submitter& owner) : owner_(owner) {
    const VkCommandBufferAllocateInfo allocate{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = owner_.pool_, .commandBufferCount = 1};
    check(owner_.vk_.AllocateCommandBuffers(owner_.device_, &allocate, &handle_), "allocate a command buffer");
    const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    check(owner_.vk_.BeginCommandBuffer(handle_, &begin), "begin a command buffer");
}

Commands::~Commands() {
    owner_.vk_.FreeCommandBuffers(owner_.device_, owner_.pool_, 1, &handle_);
    owner_.vk_.DestroyEvent(owner_.device_, receipt_, nullptr);
}

void Commands::barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) const {
    const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                              VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    owner_.vk_.CmdPipelineBarrier(handle_, before, after, 0, 1, &all, 0, nullptr, 0, nullptr);
}

void Commands::end(VkPipelineStageFlags stage) {
    const Api& vk = owner_.vk_;
    barrier(stage, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT);
    if (owner_.computes_) {
        const VkEventCreateInfo create{VK_STRUCTURE_TYPE_EVENT_CREATE_INFO};
        check(vk.CreateEvent(owner_.device_, &create, nullptr, &receipt_), "create an event");
        vk.CmdSetEvent(handle_, receipt_, stage);
    }
    check(vk.EndCommandBuffer(handle_), "end a command buffer");
}

}  // namespace reprise::vulkan
