// The Linux side of os.h and resources.h, which serves WSL2 too.
#if defined(__linux__)

#include <linux/magic.h>
#include <linux/mempolicy.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "platform/mapped_memory.h"
#include "platform/os.h"
#include "platform/resources.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// The file's number at `index`. Empty for a missing file, and for "max" and -1, which both mean no limit.
std::optional<size_t> read_number(const fs::path& file, int index = 0) {
    std::ifstream in(file);
    int64_t value = -1;
    for (int i = 0; i <= index; ++i) in >> value;
    if (!in || value < 0) return std::nullopt;
    return value;
}

std::optional<size_t> read_field(const fs::path& file, const std::string& name) {
    std::ifstream in(file);
    for (std::string word; in >> word;) {
        if (size_t value = 0; word == name && in >> value) return value;
    }
    return std::nullopt;
}

// The folders of this process's control group and its ancestors, in version 2 and under a version 1 controller.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
    std::vector<fs::path> folders;
    std::ifstream in(root / "proc/self/cgroup");
    for (std::string id, names, group;
         std::getline(in, id, ':') && std::getline(in, names, ':') && std::getline(in, group);) {
        if (!names.empty() && ("," + names + ",").find("," + controller + ",") == std::string::npos) continue;
        fs::path folder = root / "sys/fs/cgroup" / (names.empty() ? "" : controller);
        folders.push_back(folder);
        for (const fs::path& part : fs::path(group).relative_path()) folders.push_back(folder /= part);
    }
    return folders;
}

size_t physical_cores(const fs::path& root) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return CPU_SETSIZE;
    std::set<size_t> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        const fs::path topology = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(cpu)) / "topology";
        cores.insert(read_number(topology / "thread_siblings_list").value_or(cpu));
    }
    return cores.size();
}

}  // namespace

int usable_cores(const fs::path& root) {
    size_t cores = physical_cores(root);
    const auto cap = [&](std::optional<size_t> quota, std::optional<size_t> period) {
        if (quota && period && *period > 0) cores = std::min(cores, *quota / *period);
    };
    for (const fs::path& group : control_groups(root, "cpu")) {
        cap(read_number(group / "cpu.max"), read_number(group / "cpu.max", 1));
        cap(read_number(group / "cpu.cfs_quota_us"), read_number(group / "cpu.cfs_period_us"));
    }
    return std::max(1, static_cast<int>(cores));
}

size_t available_memory(const fs::path& root) {
    const std::optional<size_t> kibibytes = read_field(root / "proc/meminfo", "MemAvailable:");
    if (!kibibytes) throw std::runtime_error("cannot read MemAvailable from /proc/meminfo");
    size_t bytes = *kibibytes << 10;
    // A group's usage includes its page cache, which the kernel gives up on demand, so only anonymous memory counts.
    const auto cap = [&](std::optional<size_t> limit, std::optional<size_t> used) {
        if (limit) bytes = std::min(bytes, *limit - std::min(*limit, used.value_or(0)));
    };
    for (const fs::path& group : control_groups(root, "memory")) {
        cap(read_number(group / "memory.max"), read_field(group / "memory.stat", "anon"));
        cap(read_number(group / "memory.limit_in_bytes"), read_field(group / "memory.stat", "total_rss"));
    }
    return bytes;
}

size_t free_carve_out(int64_t major, int64_t minor, const fs::path& root) {
    const fs::path device = root / "sys/dev/char" / (std::to_string(major) + ":" + std::to_string(minor)) / "device";
    const size_t total = read_number(device / "mem_info_vram_total").value_or(0);
    return total - std::min(total, read_number(device / "mem_info_vram_used").value_or(total));
}

size_t available_addresses(const fs::path& root) {
    size_t bytes = SIZE_MAX;
    for (const auto& [resource, field] : {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
        rlimit limit{};
        if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
        const size_t used = read_field(root / "proc/self/status", field).value_or(0) << 10;
        bytes = std::min(bytes, limit.rlim_cur - std::min<size_t>(limit.rlim_cur, used));
    }
    return bytes;
}

namespace os {

void use_huge_pages(std::span<std::byte> memory, bool wanted) {
    madvise(memory.data(), memory.size(), wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void spread_over_nodes(std::span<std::byte> memory) {
    const unsigned long every_node = ~0UL;  // the kernel keeps those that this process may use
    syscall(SYS_mbind, memory.data(), memory.size(), MPOL_INTERLEAVE, &every_node, sizeof every_node * CHAR_BIT, 0);
}

// A call holds up the process's mmaps, so it takes one page.
void populate(std::span<std::byte> memory) {
    constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE. Before Linux 5.14 it fails, and first use backs a page.
    for (size_t at = 0; at < memory.size(); at += system_page_bytes()) madvise(&memory[at], 1, kPopulateWrite);
}

void discard(std::span<std::byte> memory) {
    madvise(memory.data(), memory.size(), MADV_DONTNEED);
}

bool is_resident(std::span<std::byte> pages) {
    thread_local std::vector<unsigned char> states;
    states.resize(pages.size() / system_page_bytes());
    return mincore(pages.data(), pages.size(), states.data()) == 0 &&
           std::ranges::all_of(states, [](unsigned char state) { return (state & 1) != 0; });
}

// Left to itself, glibc raises these after a large request, and then keeps what such requests free, for each thread.
void return_large_blocks_when_freed() {
    constexpr int kLarge = 1 << 20;
    mallopt(M_MMAP_THRESHOLD, kLarge);
    mallopt(M_TRIM_THRESHOLD, 2 * kLarge);
    mallopt(M_MXFAST, 0);  // blocks that merge late end up at the top of a thread's heap, which malloc_trim skips
}

void use_few_heaps() {
    mallopt(M_ARENA_MAX, 4);
}

size_t block_size(void* block) {
    return malloc_usable_size(block);
}

void trim_heap() {
    malloc_trim(0);
}

bool cpu_has_sdot() {
#if defined(__aarch64__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
    return false;
#endif
}

void run_only_when_idle() {
    const sched_param no_priority{};
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &no_priority);
}

bool is_held_in_memory(const fs::path& folder) {
    struct statfs system{};
    return statfs(folder.c_str(), &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

void raise_open_file_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

char** environment() {
    return environ;
}

}  // namespace os
}  // namespace reprise

#endif
