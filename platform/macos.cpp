// The macOS side of os.h and resources.h.
#if defined(__APPLE__)

#include <crt_externs.h>
#include <mach/mach.h>
#include <malloc/malloc.h>
#include <pthread/qos.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sysctl.h>

#include <algorithm>
#include <array>
#include <climits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "platform/mapped_memory.h"
#include "platform/os.h"
#include "platform/resources.h"

namespace reprise {
namespace {

// Zeros if this machine has no such setting.
template <class T>
T read_setting(const std::string& name) {
    T value{};
    size_t size = sizeof value;
    return sysctlbyname(name.c_str(), &value, &size, nullptr, 0) == 0 ? value : T{};
}

}  // namespace

// Every loop would wait for the last task of an efficiency core, which takes several times as long.
int usable_cores(const std::filesystem::path& /*root*/) {
    int cores = read_setting<int>("hw.physicalcpu");
    for (int level = 1; level < read_setting<int>("hw.nperflevels"); ++level) {
        const std::string prefix = "hw.perflevel" + std::to_string(level);
        const auto name = read_setting<std::array<char, 64>>(prefix + ".name");
        if (std::string_view(name.data()) != "Performance") cores -= read_setting<int>(prefix + ".physicalcpu");
    }
    return std::max(1, cores);
}

// All but the pages that only swapping could free: the kernel's, the compressor's, and programs' own.
size_t available_memory(const std::filesystem::path& /*root*/) {
    static const host_t host = mach_host_self();
    vm_statistics64_data_t pages{};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) != KERN_SUCCESS) {
        throw std::runtime_error("cannot read how much memory is in use");
    }
    const size_t held = size_t{pages.wire_count} + pages.compressor_page_count + pages.internal_page_count -
                        std::min(pages.purgeable_count, pages.internal_page_count);
    const size_t total = read_setting<uint64_t>("hw.memsize");
    return total - std::min(total, held * vm_kernel_page_size);
}

size_t free_carve_out(int64_t /*major*/, int64_t /*minor*/, const std::filesystem::path& /*root*/) {
    return 0;
}

// Every process maps hundreds of gigabytes here, so nobody sets these limits.
size_t available_addresses(const std::filesystem::path& /*root*/) {
    return SIZE_MAX;
}

namespace os {

// Apple silicon has one size of page, and one memory node.
void use_huge_pages(std::span<std::byte> /*memory*/, bool /*wanted*/) {}
void spread_over_nodes(std::span<std::byte> /*memory*/) {}

// MADV_WILLNEED only reads in what is on disk, but a page must exist to be locked.
void populate(std::span<std::byte> memory) {
    if (mlock(memory.data(), memory.size()) == 0) munlock(memory.data(), memory.size());
}

// MADV_DONTNEED and MADV_FREE would leave the pages there for now, with what they hold.
void discard(std::span<std::byte> memory) {
    constexpr int kFlags = MAP_PRIVATE | MAP_ANON | MAP_FIXED;
    if (mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE, kFlags, -1, 0) == MAP_FAILED) {
        std::ranges::fill(memory, std::byte{});
    }
}

bool is_resident(std::span<std::byte> pages) {
    thread_local std::vector<char> states;
    states.resize(pages.size() / system_page_bytes());
    return mincore(pages.data(), pages.size(), states.data()) == 0 &&
           std::ranges::all_of(states, [](char state) { return (state & 1) != 0; });
}

// This malloc has no such settings.
void return_large_blocks_when_freed() {}
void use_few_heaps() {}

size_t block_size(void* block) {
    return malloc_size(block);
}

void trim_heap() {
    malloc_zone_pressure_relief(nullptr, 0);
}

// All Apple silicon has it.
bool cpu_has_sdot() {
    return read_setting<int>("hw.optional.arm64") != 0;
}

void run_only_when_idle() {
    pthread_set_qos_class_self_np(QOS_CLASS_BACKGROUND, 0);
}

bool is_held_in_memory(const std::filesystem::path& folder) {
    struct statfs system{};
    return statfs(folder.c_str(), &system) == 0 && std::string_view(system.f_fstypename) == "tmpfs";
}

// The hard limit is usually infinite, which setrlimit does not take as a soft one.
void raise_open_file_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, OPEN_MAX));
    setrlimit(RLIMIT_NOFILE, &limit);
}

char** environment() {
    return *_NSGetEnviron();
}

}  // namespace os
}  // namespace reprise

#endif
