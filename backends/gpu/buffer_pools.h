#pragma once

#include <array>
#include <list>
#include <mutex>
#include <vector>

#include "backends/backend.h"
#include "backends/gpu/allocation.h"

namespace reprise::gpu {

// The device memory behind a backend's buffer ids. A buffer gets a slot in one of its pool's slabs when it is first
// used. Kernels are told addresses anew in every step, so buffers can move, and slabs go back to the device.
class BufferPools {
public:
    BufferPools(Device& device, const BufferSizes& sizes) : device_(device), sizes_(sizes), staging_(device) {}

    // The most that empty slots ever take.
    static size_t slack_bytes(const DeviceInfo& device);

    void reserve(Pool pool, int count);

    // Returns true if compact() is now due.
    bool release(Pool pool, BufferId id);
    // Moves the buffers out of the emptiest slab and frees it. No step may be running.
    void compact(Pool pool);

    // 0 for kNoBuffer.
    Address address(Pool pool, BufferId id);
    // Valid until the next call.
    std::span<const Address> addresses(Pool pool, std::span<const BufferId> ids);

    // Any thread may call these two.
    void download(Pool pool, BufferId id, std::span<std::byte> bytes);
    void upload(Pool pool, BufferId id, std::span<const std::byte> bytes);

private:
    struct Slab {
        std::unique_ptr<Memory> memory;
        std::vector<BufferId> tenants;
    };
    struct Slot {
        Slab* slab = nullptr;
        size_t index = 0;
    };
    struct Shelf {
        size_t stride = 0;
        size_t slab_slots = 0;
        std::list<Slab> slabs;
        std::vector<Slot> homes;  // by id
        std::vector<Slot> empty;
    };

    Shelf& shelf_of(Pool pool) { return shelves_[static_cast<size_t>(pool)]; }
    Region home(Shelf& shelf, BufferId id);
    Region locked_home(Pool pool, BufferId id);

    Device& device_;
    BufferSizes sizes_;
    std::mutex transfer_mutex_;  // taken first; it guards the staging buffer, and keeps buffers where they are
    Staging staging_;
    std::mutex shelf_mutex_;
    std::array<Shelf, 3> shelves_;
    std::vector<Address> addresses_;
};

}  // namespace reprise::gpu
