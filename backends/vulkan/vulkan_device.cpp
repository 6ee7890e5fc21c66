#include "backends/vulkan/vulkan_device.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "backends/vulkan/adapter.h"
#include "backends/vulkan/cooperative_matrices.h"
#include "backends/vulkan/pipelines.h"
#include "platform/text.h"

namespace reprise {
namespace vulkan {
namespace {

struct Buffer final : gpu::Memory {
    Buffer(const Api& vk, VkDevice device) : vk(vk), device(device) {}
    ~Buffer() override {
        vk.DestroyBuffer(device, handle, nullptr);
        vk.FreeMemory(device, memory, nullptr);
    }

    const Api& vk;
    VkDevice device;
    VkBuffer handle = VK_NULL_HANDLE;
    VkDeviceMemory memory = VK_NULL_HANDLE;
};

struct Commands final : gpu::Recording {
    Commands(const Api& vk, VkDevice device, VkCommandPool pool) : vk(vk), device(device), pool(pool) {
        const VkCommandBufferAllocateInfo allocate{
            .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool, .commandBufferCount = 1};
        check(vk.AllocateCommandBuffers(device, &allocate, &handle), "allocate a command buffer");
        const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                             .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
        check(vk.BeginCommandBuffer(handle, &begin), "begin a command buffer");
    }
    ~Commands() override { vk.FreeCommandBuffers(device, pool, 1, &handle); }

    void barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) const {
        const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
        vk.CmdPipelineBarrier(handle, before, after, 0, 1, &all, 0, nullptr, 0, nullptr);
    }

    // Shows the writes of `stage` to later commands and to the host.
    void end(VkPipelineStageFlags stage) const {
        barrier(stage, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT);
        check(vk.EndCommandBuffer(handle), "end a command buffer");
    }

    const Api& vk;
    VkDevice device;
    VkCommandPool pool;
    VkCommandBuffer handle = VK_NULL_HANDLE;
};

Adapter usable_adapter(const Api& vk, int index) {
    Adapter adapter = find_adapters(vk).at(index);
    if (!adapter.info.unusable.empty()) throw std::runtime_error(adapter.info.name + " lacks " + adapter.info.unusable);
    return adapter;
}

class VulkanDevice final : public gpu::Device {
public:
    VulkanDevice(int index, std::optional<size_t> memory)
        : adapter_(usable_adapter(vk_, index)), device_(create_device(vk_, adapter_)) {
        if (memory) adapter_.info.free_memory = *memory;
        open(steps_, adapter_.compute_family);
        open(copies_, adapter_.transfer_family.value_or(adapter_.compute_family));
    }

    ~VulkanDevice() override {
        vk_.DeviceWaitIdle(device_);
        pipelines_.reset();
        for (const Submitter* submitter : {&steps_, &copies_}) {
            for (VkFence fence : submitter->fences) vk_.DestroyFence(device_, fence, nullptr);
            vk_.DestroyCommandPool(device_, submitter->pool, nullptr);
        }
        vk_.DestroyDevice(device_, nullptr);
    }

    [[nodiscard]] const gpu::DeviceInfo& info() const override { return adapter_.info; }
    [[nodiscard]] const gpu::MatrixUnits* matrix_units() const override {
        return info().has_matrix_units ? &matrices_ : nullptr;
    }

    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
        if (bytes > info().max_allocation) {
            throw std::runtime_error(info().name + " cannot allocate " + size_text(bytes) +
                                     " in one piece; its limit is " + size_text(info().max_allocation));
        }
        auto buffer = std::make_unique<Buffer>(vk_, device_);
        buffer->bytes = bytes;
        const std::array families{adapter_.compute_family, adapter_.transfer_family.value_or(0)};
        const VkBufferCreateInfo create{
            .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
            .size = std::max<size_t>(bytes, 1),
            .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                     VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
            .sharingMode = adapter_.transfer_family ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
            .queueFamilyIndexCount = families.size(),
            .pQueueFamilyIndices = families.data()};
        check(vk_.CreateBuffer(device_, &create, nullptr, &buffer->handle), "create a buffer");
        VkMemoryRequirements needs;
        vk_.GetBufferMemoryRequirements(device_, buffer->handle, &needs);
        const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                              .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
        const VkMemoryAllocateInfo allocate{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                            adapter_.memory_type(place, needs.memoryTypeBits)};
        check(vk_.AllocateMemory(device_, &allocate, nullptr, &buffer->memory), "allocate memory");
        check(vk_.BindBufferMemory(device_, buffer->handle, buffer->memory, 0), "bind memory");
        const VkBufferDeviceAddressInfo address{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer->handle};
        buffer->address = vk_.GetBufferDeviceAddress(device_, &address);
        if (place == gpu::Place::kHost) {
            void* host = nullptr;
            check(vk_.MapMemory(device_, buffer->memory, 0, VK_WHOLE_SIZE, 0, &host), "map memory");
            buffer->host = static_cast<std::byte*>(host);
        }
        return buffer;
    }

    void copy(gpu::Region from, gpu::Region to, size_t bytes) override {
        if (bytes == 0) return;
        const std::scoped_lock lock(copy_mutex_);
        const Commands commands(vk_, device_, copies_.pool);
        const VkBufferCopy region{from.offset, to.offset, bytes};
        vk_.CmdCopyBuffer(commands.handle, static_cast<const Buffer*>(from.memory)->handle,
                          static_cast<const Buffer*>(to.memory)->handle, 1, &region);
        commands.end(VK_PIPELINE_STAGE_TRANSFER_BIT);
        submit(copies_, {&commands.handle, 1});
        wait(copies_);
    }

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        constexpr VkPipelineStageFlags kStage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
        auto commands = std::make_unique<Commands>(vk_, device_, steps_.pool);
        for (const gpu::Launch& launch : launches) {
            if (&launch != launches.data() && !launch.overlaps) commands->barrier(kStage, kStage);
            vk_.CmdBindPipeline(commands->handle, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_->of(launch.kernel));
            vk_.CmdPushConstants(commands->handle, pipelines_->layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                 launch.params.size(), launch.params.data());
            vk_.CmdDispatch(commands->handle, launch.groups.x, launch.groups.y, launch.groups.z);
        }
        commands->end(kStage);
        return commands;
    }

    void replay(std::span<const gpu::Recording* const> recordings) override {
        handles_.clear();
        for (const gpu::Recording* one : recordings) handles_.push_back(static_cast<const Commands*>(one)->handle);
        submit(steps_, handles_);
    }

    void wait() override { wait(steps_); }

private:
    // Submissions that finish in order, two at most at a time.
    struct Submitter {
        VkQueue queue = VK_NULL_HANDLE;
        VkCommandPool pool = VK_NULL_HANDLE;
        std::array<VkFence, 2> fences{};
        size_t submitted = 0;
        size_t finished = 0;
    };

    void open(Submitter& submitter, uint32_t family) {
        vk_.GetDeviceQueue(device_, family, 0, &submitter.queue);
        const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                           .queueFamilyIndex = family};
        check(vk_.CreateCommandPool(device_, &pool, nullptr, &submitter.pool), "create a command pool");
        const VkFenceCreateInfo create{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
        for (VkFence& fence : submitter.fences)
            check(vk_.CreateFence(device_, &create, nullptr, &fence), "create a fence");
    }

    void submit(Submitter& submitter, std::span<const VkCommandBuffer> commands) {
        const VkSubmitInfo work{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                .commandBufferCount = static_cast<uint32_t>(commands.size()),
                                .pCommandBuffers = commands.data()};
        const std::scoped_lock lock(queue_mutex_);  // the two submitters may share a queue
        check(vk_.QueueSubmit(submitter.queue, 1, &work, submitter.fences[submitter.submitted % 2]), "submit work");
        ++submitter.submitted;
    }

    void wait(Submitter& submitter) {
        VkFence fence = submitter.fences[submitter.finished++ % 2];
        check(vk_.WaitForFences(device_, 1, &fence, VK_TRUE, UINT64_MAX), "finish its work");
        check(vk_.ResetFences(device_, 1, &fence), "reset a fence");
    }

    Api vk_;
    Adapter adapter_;
    VkDevice device_;
    CooperativeMatrices matrices_;
    Submitter steps_;
    Submitter copies_;
    std::mutex queue_mutex_;
    std::mutex copy_mutex_;
    std::optional<Pipelines> pipelines_{std::in_place, vk_, adapter_, device_};
    std::vector<VkCommandBuffer> handles_;
};

}  // namespace
}  // namespace vulkan

std::vector<gpu::DeviceInfo> list_vulkan_devices() {
    std::vector<gpu::DeviceInfo> devices;
    for (const vulkan::Adapter& adapter : vulkan::find_adapters(vulkan::Api())) devices.push_back(adapter.info);
    return devices;
}

std::unique_ptr<gpu::Device> open_vulkan_device(int index, std::optional<size_t> memory) {
    return std::make_unique<vulkan::VulkanDevice>(index, memory);
}

}  // namespace reprise
