#include "backends/system/mapped_memory.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <string>
#include <system_error>

namespace reprise {

size_t system_page_bytes() {
    return sysconf(_SC_PAGESIZE);
}

MappedMemory::MappedMemory(size_t bytes, PageSize pages) {
    if (bytes == 0) return;
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) {
        throw std::system_error(errno, std::generic_category(),
                                "cannot reserve " + std::to_string(bytes >> 20) + " MiB of memory");
    }
    data_ = {static_cast<std::byte*>(data), Unmap{bytes}};
    madvise(data, bytes, pages == PageSize::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void MappedMemory::spread_over_nodes() const {
    if (!data_) return;
    const unsigned long every_node = ~0UL;  // the kernel keeps those that this process may use
    syscall(SYS_mbind, data_.get(), data_.get_deleter().bytes, MPOL_INTERLEAVE, &every_node,
            sizeof every_node * CHAR_BIT, 0);
}

void MappedMemory::release(size_t byte_offset, size_t bytes) const {
    madvise(at(byte_offset), bytes, MADV_DONTNEED);
}

void MappedMemory::Unmap::operator()(std::byte* data) const {
    munmap(data, bytes);
}

}  // namespace reprise
