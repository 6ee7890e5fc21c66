#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <ctime>
#include <fstream>
#include <span>
#include <stdexcept>
#include <utility>

#include "platform/mapped_memory.h"
#include "platform/prefaulter.h"
#include "platform/resources.h"
#include "platform/thread_pool.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;

// mincore() fills chars on macOS, and unsigned chars on Linux.
template <class Address, class Flag>
size_t count_resident(int (*in_core)(Address, size_t, Flag*), std::span<std::byte> memory) {
    std::vector<Flag> flags(memory.size() / system_page_bytes());
    REQUIRE(in_core(memory.data(), memory.size(), flags.data()) == 0);
    return std::ranges::count_if(flags, [](Flag flag) { return (flag & 1) != 0; });
}

#if defined(__linux__)
struct FakeRoot {
    fs::path path = fs::temp_directory_path() / ("reprise-root-" + std::to_string(getpid()));

    ~FakeRoot() { fs::remove_all(path); }

    void write(const std::string& name, const std::string& text) const {
        fs::create_directories((path / name).parent_path());
        std::ofstream(path / name) << text << '\n';
    }
};

TEST_CASE("control groups cap cores and memory") {
    const FakeRoot root;
    root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB");
    const int cores = usable_cores(root.path);
    SECTION("version 2, where a parent's limit holds too") {
        root.write("proc/self/cgroup", "0::/pod/app");
        root.write("sys/fs/cgroup/pod/app/cpu.max", "max 100000");
        root.write("sys/fs/cgroup/pod/app/memory.max", "max");
        CHECK(usable_cores(root.path) == cores);
        CHECK(available_memory(root.path) == 8000 * size_t{1024});
        root.write("sys/fs/cgroup/pod/cpu.max", "150000 100000");
        root.write("sys/fs/cgroup/pod/memory.max", "5000");
        root.write("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3900");
    }
    SECTION("version 1, where a container sees its own group as the root") {
        root.write("proc/self/cgroup", "4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc");
        root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
        root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
        CHECK(usable_cores(root.path) == cores);
        root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
        root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000");
        root.write("sys/fs/cgroup/memory/memory.stat", "cache 3900\ntotal_rss 1000");
    }
    CHECK(usable_cores(root.path) == 1);
    CHECK(available_memory(root.path) == 4000);
}

TEST_CASE("an APU's carve-out is read from its DRM device") {
    const FakeRoot root;
    root.write("sys/dev/char/226:128/device/mem_info_vram_total", "103079215104");
    root.write("sys/dev/char/226:128/device/mem_info_vram_used", "1073741824");
    CHECK(free_carve_out(226, 128, root.path) == size_t{95} << 30);
    CHECK(free_carve_out(226, 129, root.path) == 0);
}
#endif

}  // namespace

TEST_CASE("this machine has cores and memory to use") {
    CHECK(usable_cores() >= 1);
    CHECK(std::cmp_less_equal(usable_cores(), std::thread::hardware_concurrency()));
    CHECK(available_memory() > size_t{16} << 20);
    CHECK(available_memory() < sysconf(_SC_PHYS_PAGES) * system_page_bytes());
}

TEST_CASE("released pages are freed and read as zeros, and their neighbours stay") {
    const size_t page = system_page_bytes();
    const MappedMemory memory(4 * page);
    const std::span bytes(memory.at(), 4 * page);
    std::ranges::fill(bytes, std::byte{7});
    memory.release(page, 2 * page);
    CHECK(count_resident(mincore, bytes) == 2);
    CHECK(std::ranges::count(bytes.subspan(page, 2 * page), std::byte{0}) == std::ssize(bytes) / 2);
    CHECK(std::ranges::count(bytes, std::byte{7}) == std::ssize(bytes) / 2);
}

TEST_CASE("the prefaulter backs memory without changing it") {
    const size_t bytes = 1000 * system_page_bytes();
    const MappedMemory memory(bytes);
    *memory.at<char>() = 'x';
    Prefaulter prefaulter;
    prefaulter.add({memory.at(), bytes});
    const auto resident = [&] { return count_resident(mincore, {memory.at(), bytes}); };
    for (int wait = 0; wait < 6000 && resident() < 1000; ++wait) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    CHECK(resident() == 1000);
    CHECK(std::string(memory.at<char>()) == "x");
}

TEST_CASE("tasks see denormals as zero, and their caller does not") {
    volatile float tiny = 1e-40F;
    std::atomic<int> flushed = 0;
    ThreadPool(3).for_each(9, [&](int /*task*/, int /*thread*/) { flushed += tiny * 1e10F == 0 ? 1 : 0; });
    CHECK(flushed == 9);
    CHECK(tiny * 1e10F > 0);
}

TEST_CASE("the thread pool runs each task once, passes on errors, and sleeps when idle") {
    ThreadPool pool(5);
    for (int loop = 0; loop < 3000; ++loop) {
        std::vector<int> runs(loop % 23);
        pool.for_each(loop % 23, [&](int task, int /*thread*/) { ++runs[task]; });
        REQUIRE(std::ranges::count(runs, 1) == loop % 23);
    }
    const auto fail_once = [](int task, int /*thread*/) {
        if (task == 7) throw std::range_error("seven");
    };
    CHECK_THROWS_AS(pool.for_each(9, fail_once), std::range_error);
    CHECK_NOTHROW(pool.for_each(7, fail_once));

    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    CHECK(std::clock() - before < CLOCKS_PER_SEC / 20);
}

}  // namespace reprise::test
