#include "backends/gpu/allocation.h"

#include <algorithm>

namespace reprise::gpu {

size_t total_bytes(std::span<const size_t> sizes) {
    size_t bytes = 0;
    for (const size_t size : sizes) bytes += aligned(size);
    return bytes;
}

std::vector<Region> allocate_pieces(Device& device, std::span<const size_t> sizes,
                                    std::vector<std::unique_ptr<Memory>>& owner) {
    const size_t limit = std::min(device.info().max_allocation, size_t{1} << 30);
    std::vector<Region> regions(sizes.size());
    for (size_t first = 0, end = 0; first < sizes.size(); first = end) {
        size_t bytes = 0;
        for (; end < sizes.size() && (end == first || bytes + aligned(sizes[end]) <= limit); ++end) {
            regions[end].offset = bytes;
            bytes += aligned(sizes[end]);
        }
        owner.push_back(device.allocate(bytes, Place::kDevice));
        for (size_t i = first; i < end; ++i) regions[i].memory = owner.back().get();
    }
    return regions;
}

void Staging::upload(std::span<const std::byte> from, Region to) const {
    for (size_t done = 0; done < from.size(); done += buffer_->bytes) {
        const size_t bytes = std::min(buffer_->bytes, from.size() - done);
        std::memcpy(buffer_->host, &from[done], bytes);
        device_.copy({buffer_.get()}, {to.memory, to.offset + done}, bytes);
    }
}

void Staging::download(Region from, std::span<std::byte> to) const {
    for (size_t done = 0; done < to.size(); done += buffer_->bytes) {
        const size_t bytes = std::min(buffer_->bytes, to.size() - done);
        device_.copy({from.memory, from.offset + done}, {buffer_.get()}, bytes);
        std::memcpy(&to[done], buffer_->host, bytes);
    }
}

}  // namespace reprise::gpu
