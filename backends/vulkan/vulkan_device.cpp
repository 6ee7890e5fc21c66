#include "backends/vulkan/vulkan_device.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "backends/vulkan/adapter.h"
#include "backends/vulkan/commands.h"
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

// A recording may be in both unfinished submissions, and needs a receipt for each.
struct TwinCommands final : gpu::Recording {
    explicit TwinCommands(const Submitter& owner) : by_slot{Commands(owner), Commands(owner)} {}

    std::array<Commands, 2> by_slot;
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
    }

    ~VulkanDevice() override {
        vk_.DeviceWaitIdle(device_);
        pipelines_.reset();
        steps_.reset();
        copies_.reset();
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
        VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
        for (const uint32_t type : adapter_.memory_types(place, needs.memoryTypeBits, needs.size)) {
            const VkMemoryAllocateInfo allocate{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, type};
            VkDeviceMemory memory = VK_NULL_HANDLE;
            result = vk_.AllocateMemory(device_, &allocate, nullptr, &memory);
            if (result == VK_SUCCESS) buffer->memory = memory;
            if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY) break;
        }
        check(result, "allocate memory");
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
        Commands commands(*copies_);
        const VkBufferCopy region{from.offset, to.offset, bytes};
        vk_.CmdCopyBuffer(commands.handle(), static_cast<const Buffer*>(from.memory)->handle,
                          static_cast<const Buffer*>(to.memory)->handle, 1, &region);
        commands.end(VK_PIPELINE_STAGE_TRANSFER_BIT);
        copies_->submit(std::array<const Commands*, 1>{&commands});
        copies_->wait();
    }

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        constexpr VkPipelineStageFlags kStage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
        auto twins = std::make_unique<TwinCommands>(*steps_);
        for (Commands& commands : twins->by_slot) {
            for (const gpu::Launch& launch : launches) {
                if (&launch != launches.data() && !launch.overlaps) commands.barrier(kStage, kStage);
                vk_.CmdBindPipeline(commands.handle(), VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_->of(launch.kernel));
                vk_.CmdPushConstants(commands.handle(), pipelines_->layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                     launch.params.size(), launch.params.data());
                vk_.CmdDispatch(commands.handle(), launch.groups.x, launch.groups.y, launch.groups.z);
            }
            commands.end(kStage);
        }
        return twins;
    }

    void replay(std::span<const gpu::Recording* const> recordings) override {
        commands_.clear();
        for (const gpu::Recording* one : recordings) {
            commands_.push_back(&static_cast<const TwinCommands*>(one)->by_slot[steps_->next_slot()]);
        }
        steps_->submit(commands_);
    }

    void wait() override { steps_->wait(); }

private:
    Api vk_;
    Adapter adapter_;
    VkDevice device_;
    CooperativeMatrices matrices_;
    std::mutex queue_mutex_;
    std::mutex copy_mutex_;
    std::optional<Submitter> steps_{std::in_place, vk_, device_, adapter_.compute_family, true, queue_mutex_};
    std::optional<Submitter> copies_{std::in_place,
                                     vk_,
                                     device_,
                                     adapter_.transfer_family.value_or(adapter_.compute_family),
                                     !adapter_.transfer_family,
                                     queue_mutex_};
    std::optional<Pipelines> pipelines_{std::in_place, vk_, adapter_, device_};
    std::vector<const Commands*> commands_;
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
