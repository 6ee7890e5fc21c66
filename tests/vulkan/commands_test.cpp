#include "backends/vulkan/commands.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <utility>

#include "backends/device_lost.h"
#include "backends/vulkan/adapter.h"
#include "tests/backends/devices.h"

namespace reprise::vulkan {
namespace {

PFN_vkQueueSubmit real_submit = nullptr;
VkCommandBuffer cancelled = VK_NULL_HANDLE;

// Like i915, it skips one command buffer, runs the others, and signals the fence.
VkResult submit_and_cancel(VkQueue queue, uint32_t /*count*/, const VkSubmitInfo* work, VkFence fence) {
    std::vector<VkCommandBuffer> kept(work->pCommandBuffers, work->pCommandBuffers + work->commandBufferCount);
    std::erase(kept, cancelled);
    VkSubmitInfo rest = *work;
    rest.commandBufferCount = static_cast<uint32_t>(kept.size());
    rest.pCommandBuffers = kept.data();
    return real_submit(queue, 1, &rest, fence);
}

}  // namespace

TEST_CASE("work that the driver cancels without an error loses the device", "[.gpu]") {
    if (test::gpu_device()->info().api != "vulkan") SKIP("the device is not Vulkan's");
    const int victim = GENERATE(0, 1, 2);
    Api vk;
    real_submit = std::exchange(vk.QueueSubmit, submit_and_cancel);
    cancelled = VK_NULL_HANDLE;
    const Adapter adapter = find_adapters(vk).front();
    VkDevice device = create_device(vk, adapter);
    {
        std::mutex mutex;
        Submitter queue(vk, device, adapter.compute_family, true, mutex);
        std::array commands{Commands(queue), Commands(queue), Commands(queue)};
        std::vector<const Commands*> step;
        for (Commands& one : commands) {
            one.end(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
            step.push_back(&one);
        }
        // The receipts of this first run must not stand for the second.
        queue.submit(step);
        CHECK_NOTHROW(queue.wait());
        cancelled = commands[victim].handle();
        queue.submit(step);
        CHECK_THROWS_AS(queue.wait(), DeviceLost);
    }
    vk.DestroyDevice(device, nullptr);
}

}  // namespace reprise::vulkan
