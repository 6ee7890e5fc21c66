// What only a GPU backend has: its device, its pools, and how little it asks of the host.
#include <algorithm>

#include "backends/gpu/device_buffers.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/params.h"
#include "tests/backends/plain_ops.h"
#include "tests/backends/reader.h"
#include "tests/backends/wrapped_device.h"

namespace reprise::test {
namespace {

class WatchedDevice final : public WrappedDevice {
public:
    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
        ++allocations;
        auto watched = std::make_unique<Watched>();
        watched->inner = WrappedDevice::allocate(bytes, place);
        static_cast<gpu::Memory&>(*watched) = *watched->inner;
        watched->live = &live_;
        live_.push_back(watched.get());
        return watched;
    }

    void copy(gpu::Region from, gpu::Region to, size_t bytes) override {
        ++copies;
        const auto inner = [](gpu::Region region) {
            return gpu::Region{static_cast<const Watched*>(region.memory)->inner.get(), region.offset};
        };
        WrappedDevice::copy(inner(from), inner(to), bytes);
    }

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        ++recordings;
        for (const gpu::Launch& launch : launches) {
            for (const char* kind : {"tensor_", "warpgroup_", "cooperative_"})
                unit_launches += launch.kernel.starts_with(kind);
        }
        return WrappedDevice::record(launches);
    }

    void replay(std::span<const gpu::Recording* const> queue) override {
        ++replays;
        before_ = host_bytes();
        WrappedDevice::replay(queue);
    }

    void wait() override {
        ++waits;
        WrappedDevice::wait();
        const std::vector<std::byte> after = host_bytes();
        returned = std::inner_product(after.begin(), after.end(), before_.begin(), 0, std::plus(), std::not_equal_to());
    }

    [[nodiscard]] size_t held() const {
        size_t bytes = 0;
        for (const gpu::Memory* memory : live_) bytes += memory->host == nullptr ? memory->bytes : 0;
        return bytes;
    }

    int allocations = 0;
    int copies = 0;
    int recordings = 0;
    int unit_launches = 0;
    int replays = 0;
    int waits = 0;
    int returned = 0;  // bytes of host memory that the last step changed

private:
    struct Watched : gpu::Memory {
        ~Watched() override { std::erase(*live, this); }

        std::unique_ptr<gpu::Memory> inner;
        std::vector<const gpu::Memory*>* live = nullptr;
    };

    [[nodiscard]] std::vector<std::byte> host_bytes() const {
        std::vector<std::byte> bytes;
        for (const gpu::Memory* memory : live_) {
            if (memory->host != nullptr) bytes.insert(bytes.end(), memory->host, memory->host + memory->bytes);
        }
        return bytes;
    }

    std::vector<const gpu::Memory*> live_;
    std::vector<std::byte> before_;
};

}  // namespace

TEST_CASE("a recording runs again with new inputs, and reaches host memory", "[.gpu]") {
    using namespace gpu;
    struct Host {
        Pass pass;
        CopyInfo copy;
        alignas(16) std::array<int, 4> in;
        std::array<int, 4> out;
    };
    Device& device = *gpu_device();
    const auto host = device.allocate(sizeof(Host), Place::kHost);
    const auto remote = device.allocate(16, Place::kDevice);
    Host& shared = *reinterpret_cast<Host*>(host->host);
    shared.pass = {.copies = host->address + offsetof(Host, copy), .copy_count = 1};
    shared.copy = {remote->address, host->address + offsetof(Host, out), 1};
    const auto recording = device.record(std::array{Launch("copy", {}, CopyParams{host->address})});
    for (int round = 0; round < 3; ++round) {
        shared.in = {1, 2, 3, round};
        device.copy({host.get(), offsetof(Host, in)}, {remote.get()}, 16);
        device.replay(std::array<const Recording*, 1>{recording.get()});
        device.wait();
        CHECK(shared.out == shared.in);
    }
}

TEST_CASE("a decode step is one launch and one wait, and only its token comes back", "[.gpu]") {
    Random random(1);
    const auto device = std::make_shared<WatchedDevice>();
    const auto backend = with_pools(make_gpu_backend(RandomProgram(1, true).program, device, {}));
    const SamplingParams sampling{.top_p = 0.9F, .presence_penalty = 1};
    Reader reader{0, random_tokens(random), 1};
    int returned = 0;
    for (int token = 0; token < 12; ++token) {
        if (token == 2) device->allocations = device->copies = device->recordings = device->replays = device->waits = 0;
        SequenceStep step = reader.plan(1, token % 4 == 0);
        step.sampling = &sampling;
        reader.commit(step, run_alone(*backend, step));
        reader.tokens[reader.position] = reader.choices.back().token;
        CHECK(device->returned <= 16);
        returned += device->returned;
    }
    CHECK(returned > 0);
    CHECK((device->replays == 10 && device->waits == 10));
    CHECK((device->allocations == 0 && device->copies == 0 && device->recordings == 0));
}

TEST_CASE("queued steps feed one another on the device, also while their inputs outgrow the buffer", "[.gpu]") {
    Random random(2);
    const auto backend = with_pools(make_gpu_backend(RandomProgram(2, false).program, gpu_device(), {.exact = true}));
    constexpr int kPrompt = 9;
    constexpr int kEnd = 20;
    Reader plain{0, random_tokens(random), kPrompt};
    Reader queued{1, plain.tokens, kPrompt};
    plain.advance(*backend, kPrompt);
    for (; plain.position < kEnd; plain.advance(*backend, 1)) plain.tokens[plain.position] = plain.choices.back().token;

    std::vector<BufferId> pages(200'000, kPages);
    for (int rows = kPrompt; queued.position < kEnd; queued.position += std::exchange(rows, 1)) {
        SequenceStep step = queued.plan(rows, true);
        if (queued.position > 0) step.feed_from = 0;
        if (queued.position == kPrompt + 3) step.pages = pages;
        backend->launch({{}, {&step, 1}});
        queued.state = queued.id;
        queued.saves.clear();
        if (queued.position == 0) continue;
        SequenceResult result;
        backend->finish({&result, 1});
        CHECK((result.choices.back() == plain.choices[queued.position - 1]));
    }
    SequenceResult result;
    backend->finish({&result, 1});
    CHECK((result.choices.back() == plain.choices.back()));
}

TEST_CASE("steps that are cut up for a watchdog give the bits of whole ones", "[.gpu]") {
    struct Hurried final : WrappedDevice {
        [[nodiscard]] const gpu::DeviceInfo& info() const override { return hurried; }
        void replay(std::span<const gpu::Recording* const> recordings) override {
            ++replays;
            WrappedDevice::replay(recordings);
        }

        gpu::DeviceInfo hurried = WrappedDevice::info();
        int replays = 0;
    };
    Random random(4);
    const Program program = RandomProgram(4, true).program;
    const auto device = std::make_shared<Hurried>();
    const auto whole = with_pools(make_gpu_backend(program, gpu_device(), {}));
    const auto cut = with_pools(make_gpu_backend(program, device, {}));
    Reader expected{0, random_tokens(random)};
    Reader reader = expected;
    // The same bucket is cut ever finer, until each launch is alone.
    for (const double seconds : {1.0, 1e-5, 1e-9}) {
        device->hurried.watchdog_seconds = seconds;
        device->replays = 0;
        expected.advance(*whole, 5);
        reader.advance(*cut, 5);
        CHECK((device->replays > 1) == (seconds < 1));
    }
    CHECK(device->replays > 10);
    CHECK((reader.choices == expected.choices));
    CHECK((bytes_of(*cut, Pool::kState, 0) == bytes_of(*whole, Pool::kState, 0)));
}

TEST_CASE("pools take device memory as it is used, give it back, and keep what is still held", "[.gpu]") {
    Program program = RandomProgram(0, false).program;
    program.sizes.state = size_t{3} << 20;
    const auto device = std::make_shared<WatchedDevice>();
    const auto backend = make_gpu_backend(program, device, {});
    const size_t fixed = device->held();
    CHECK(fixed <= gpu_backend_bytes(program, device->info()));
    backend->reserve(Pool::kState, 1 << 20);
    CHECK(device->held() == fixed);

    const auto contents = [&](BufferId id) { return std::vector(program.sizes.state, static_cast<std::byte>(id)); };
    backend->upload(Pool::kState, 0, contents(0));
    const size_t slab = device->held() - fixed;
    const int count = static_cast<int>(4 * slab / program.sizes.state);
    for (BufferId id = 1; id < count; ++id) backend->upload(Pool::kState, id, contents(id));
    CHECK(device->held() == fixed + 4 * slab);
    for (BufferId id = 0; id < count; ++id) {
        if (id % 4 != 0) backend->release(Pool::kState, id);
    }
    CHECK(device->held() <= fixed + 2 * slab);
    for (BufferId id = 0; id < count; id += 4) CHECK((bytes_of(*backend, Pool::kState, id) == contents(id)));
}

TEST_CASE("pages lose little to a driver that allocates in blocks of 2 MiB", "[.gpu]") {
    struct Card final : WrappedDevice {
        [[nodiscard]] const gpu::DeviceInfo& info() const override { return card; }
        std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
            if (place == gpu::Place::kDevice) slab = bytes;
            return std::make_unique<gpu::Memory>();
        }

        gpu::DeviceInfo card;
        size_t slab = 0;
    } device;
    gpu::SubmitQueue queue(device);
    constexpr size_t kBlock = size_t{2} << 20;
    for (const size_t gibibytes : {10, 14, 22}) {
        device.card.free_memory = gibibytes << 30;
        for (const KvType type : {KvType::kF16, KvType::kQ8}) {
            // The 27B's attention, in as many layers as a split may leave on the card.
            for (size_t layers = 1; layers <= 17; ++layers) {
                CAPTURE(gibibytes, static_cast<int>(type), layers);
                const AttentionShape shape{.heads = 24, .kv_heads = 4, .head_size = 256, .kv_type = type};
                gpu::DeviceBuffers pools(device, queue, {.page = layers * shape.slice_bytes()}, {layers, shape});
                pools.reserve(Pool::kPage, 1000);
                pools.address(Pool::kPage, 0);
                // Some of q8's pages are a little over one block, and then no slab that is small enough does better.
                const size_t percent = type == KvType::kQ8 ? 6 : 2;
                CHECK((device.slab + kBlock - 1) / kBlock * kBlock < device.slab * (100 + percent) / 100);
                CHECK(3 * device.slab <= gpu::DeviceBuffers::slack_bytes(device.card));
            }
        }
    }
}

TEST_CASE("a program on matrix units agrees with its plain twin to the rounding of 16-bit floats", "[.gpu]") {
    if (gpu_device()->matrix_units() == nullptr) SKIP("the device has no matrix units");
    Random random(3);
    const Program program = RandomProgram(3, false).program;
    Reader reader{0, random_tokens(random)};
    const auto device = std::make_shared<WatchedDevice>();
    reader.advance(*with_pools(make_gpu_backend(program, device, {})), 90);
    CHECK(device->unit_launches > 0);
    reader.tokens.resize(90);
    CHECK(worst_error(reader, plain_logprobs(program, reader.tokens)) < 0.03);
}

}  // namespace reprise::test
