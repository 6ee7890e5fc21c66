#include "backends/gpu/device_buffers.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace reprise::gpu {
namespace {

// Large enough that a full device stays far below Vulkan's 4,096 allocations.
size_t slab_bytes(const DeviceInfo& device) {
    return std::max(device.free_memory / 1024, size_t{16} << 20);
}

// Drivers hand out memory in blocks of 2 MiB, and no plan counts the rest of a slab's last one. Pages are most of the
// memory, so their slabs grow to whichever size, up to double, loses the least. slack_bytes() has room for that.
size_t tightest_cells(size_t stride, size_t least) {
    constexpr size_t kBlockBytes = size_t{2} << 20;
    const auto lost = [&](size_t cells) { return (kBlockBytes - cells * stride % kBlockBytes) % kBlockBytes / cells; };
    return std::ranges::min(std::views::iota(least, 2 * least + 1), {}, lost);
}

// Zeroes a page's positions from `first` on.
void clear_positions(std::span<const AttentionShape> layout, int first, std::span<std::byte> page) {
    const auto clear_line = [&](size_t position_bytes) {
        std::ranges::fill(page.first(kPageTokens * position_bytes).subspan(first * position_bytes), std::byte{0});
        page = page.subspan(kPageTokens * position_bytes);
    };
    for (const AttentionShape& shape : layout) {
        for (int plane = 0; plane < 2 * shape.kv_heads; ++plane) {
            clear_line(shape.head_size * shape.code_bytes());
            if (shape.kv_type == KvType::kQ8) clear_line(sizeof(float));
        }
    }
}

}  // namespace

size_t DeviceBuffers::slack_bytes(const DeviceInfo& device) {
    return 2 * slab_bytes(device) * std::tuple_size_v<decltype(arenas_)>;
}

void DeviceBuffers::reserve(Pool pool, int count) {
    if (count == 0) return;
    Arena& arena = arena_of(pool);
    arena.stride = aligned(std::max<size_t>(sizes_.of(pool), 1));  // so that empty buffers need no care
    size_t cells = slab_bytes(device_.info()) / arena.stride;
    if (pool == Pool::kPage && cells > 0) cells = tightest_cells(arena.stride, cells);
    arena.slab_cells = std::clamp<size_t>(cells, 1, count);
}

Region DeviceBuffers::region_of(Arena& arena, BufferId id) const {
    if (id >= std::ssize(arena.cells)) arena.cells.resize(id + 1);
    Cell& cell = arena.cells[id];
    if (cell.slab == nullptr) {
        if (arena.empty.empty()) {
            Slab& slab = arena.slabs.emplace_back(device_.allocate(arena.slab_cells * arena.stride, Place::kDevice),
                                                  std::vector(arena.slab_cells, kNoBuffer));
            for (size_t i = arena.slab_cells; i-- > 0;) arena.empty.push_back({&slab, i});
        }
        cell = arena.empty.back();
        arena.empty.pop_back();
        cell.slab->owners[cell.index] = id;
    }
    return {cell.slab->memory.get(), cell.index * arena.stride};
}

Region DeviceBuffers::locked_region_of(Pool pool, BufferId id) const {
    const std::scoped_lock lock(arena_mutex_);
    return region_of(arena_of(pool), id);
}

void DeviceBuffers::prepare(Pool pool, BufferId id) {
    try {
        address(pool, id);
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the step that needs it asks again
    }
}

void DeviceBuffers::release(Pool pool, BufferId id) {
    if (!vacate(pool, id)) return;
    queue_.drain();
    compact(pool);
}

bool DeviceBuffers::vacate(Pool pool, BufferId id) {
    const std::scoped_lock lock(arena_mutex_);
    Arena& arena = arena_of(pool);
    if (id >= std::ssize(arena.cells) || arena.cells[id].slab == nullptr) return false;
    const Cell cell = std::exchange(arena.cells[id], {});
    cell.slab->owners[cell.index] = kNoBuffer;
    arena.empty.push_back(cell);
    // Half a slab to spare keeps a pool that hovers at one size from freeing and allocating in turn.
    return arena.empty.size() >= arena.slab_cells * 3 / 2;
}

void DeviceBuffers::compact(Pool pool) {
    const std::scoped_lock lock(transfer_mutex_, arena_mutex_);
    Arena& arena = arena_of(pool);
    if (arena.empty.size() < arena.slab_cells) return;
    const auto slab = std::ranges::max_element(
        arena.slabs, {}, [](const Slab& one) { return std::ranges::count(one.owners, kNoBuffer); });
    std::erase_if(arena.empty, [&](const Cell& cell) { return cell.slab == &*slab; });
    for (const BufferId id : slab->owners) {
        if (id == kNoBuffer) continue;
        const Region from = region_of(arena, id);
        arena.cells[id] = {};
        device_.copy(from, region_of(arena, id), sizes_.of(pool));
    }
    arena.slabs.erase(slab);
}

Address DeviceBuffers::address(Pool pool, BufferId id) {
    return id == kNoBuffer ? 0 : locked_region_of(pool, id).address();
}

std::span<const Address> DeviceBuffers::addresses(Pool pool, std::span<const BufferId> ids) {
    const std::scoped_lock lock(arena_mutex_);
    addresses_.clear();
    for (const BufferId id : ids) addresses_.push_back(region_of(arena_of(pool), id).address());
    return addresses_;
}

void DeviceBuffers::download(Pool pool, BufferId id, int tokens, std::span<std::byte> bytes) const {
    const std::scoped_lock lock(transfer_mutex_);
    staging_.download(locked_region_of(pool, id), bytes);
    if (pool == Pool::kPage) clear_positions(page_layout_, tokens, bytes);
}

void DeviceBuffers::upload(Pool pool, BufferId id, std::span<const std::byte> bytes) {
    const std::scoped_lock lock(transfer_mutex_);
    staging_.upload(bytes, locked_region_of(pool, id));
}

}  // namespace reprise::gpu
