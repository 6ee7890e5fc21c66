#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "backends/split/split_backend.h"
#include "engine/cache/buffer_allocator.h"
#include "engine/fit/advice.h"
#include "engine/scheduler/limits.h"
#include "models/families/equations.h"
#include "platform/bytes.h"
#include "tests/backends/wrapped_device.h"
#include "tests/gpu_check/standin.h"

namespace reprise {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int kModelContext = 262144;

// The types of a Q4_K_M file with a head of its own, and no values.
class Header final : public WeightTable {
public:
    [[nodiscard]] bool has(const std::string& /*name*/) const override { return true; }

    [[nodiscard]] Matrix matrix(const std::string& name, int rows, int cols) const override {
        WeightType type = name == "output.weight" ? WeightType::kQ6_K : WeightType::kQ4_K;
        if (name.find("ffn_down") != std::string::npos && std::stoi(name.substr(4)) % 2 == 1) type = WeightType::kQ6_K;
        if (name.find("gate_inp") != std::string::npos) type = WeightType::kF32;
        return {name, type, rows, cols, [](int, std::span<std::byte> out) { std::ranges::fill(out, std::byte{0}); }};
    }

    [[nodiscard]] std::vector<float> vector(const std::string& /*name*/, int count) const override {
        return std::vector<float>(count);
    }
};

ModelConfig config_of(const std::string& name) {
    const std::vector<test::Standin> all = test::released_standins();
    return std::ranges::find(all, name, &test::Standin::name)->config;
}

Program header_of(const std::string& name, KvType kv_type = KvType::kF16) {
    return record_model(config_of(name), Header(), false, kv_type);
}

const Program& dense() {
    static const Program program = header_of("Qwen3.5 27B");
    return program;
}

const Program& sparse() {
    static const Program program = header_of("Qwen3.5 35B-A3B");
    return program;
}

// A `card` of 0 GiB is none.
Machine machine(size_t card, size_t ram = 30 * kGiB, size_t taken = 900 * kMiB) {
    Machine machine{.memory = ram, .threads = 8};
    if (card > 0) {
        machine.gpu = {.api = "cuda",
                       .name = "the card",
                       .free_memory = card * kGiB - taken,
                       .total_memory = card * kGiB,
                       .max_allocation = card * kGiB};
    }
    return machine;
}

std::optional<Plan> try_plan(const Program& program, const Machine& machine, const FitOptions& options = {}) {
    Planner planner(program, kModelContext, machine, options);
    return planner.plan(planner.budget());
}

Plan plan(const Program& program, const Machine& machine, const FitOptions& options = {}) {
    const std::optional<Plan> plan = try_plan(program, machine, options);
    REQUIRE(plan);
    return plan.value_or(Plan{});
}

std::string advice(const Program& program, const Machine& machine, const FitOptions& options = {},
                   const Alternatives& alternatives = {}) {
    Planner planner(program, kModelContext, machine, options);
    REQUIRE(!planner.plan(planner.budget()));
    return explain_misfit(planner, alternatives);
}

double number_after(const std::string& text, const std::string& words) {
    REQUIRE_THAT(text, ContainsSubstring(words));
    return std::stod(text.substr(text.rfind(words) + words.size()));
}

TEST_CASE("The 27B moves whole layers to the CPU, and keeps room for an agent's context") {
    // By hand: 16 layers of attention, 4 heads of 256, keys and values in 16 bits.
    constexpr size_t kTokenBytes = size_t{16} * 4 * 256 * 2 * 2;
    struct Case {
        size_t card, budget_mib;
        int fewest, most;
    };
    const Case expected =
        GENERATE(Case{8, 6656, 44, 52}, Case{12, 10752, 28, 36}, Case{16, 14336, 14, 22}, Case{24, 22528, 0, 0});
    const Plan got = plan(dense(), machine(expected.card));
    CAPTURE(expected.card);
    CHECK(got.card.limit == expected.budget_mib * kMiB);
    CHECK(got.offload.whole_layers >= expected.fewest);
    CHECK(got.offload.whole_layers <= expected.most);
    CHECK(got.context >= 32768);
    CHECK(got.card.buffers + got.host.buffers >= got.context * kTokenBytes);
    CHECK(got.cache_ram >= 32768 * kTokenBytes);
    CHECK(got.card.total() > got.card.limit - 64 * kMiB);
    CHECK(got.on_disk == 0);
}

TEST_CASE("The 35B-A3B moves only experts to the CPU") {
    struct Case {
        size_t card;
        int fewest, most;
    };
    const Case expected = GENERATE(Case{8, 34, 40}, Case{12, 25, 32}, Case{16, 17, 24}, Case{24, 0, 6});
    const Plan got = plan(sparse(), machine(expected.card));
    CAPTURE(expected.card);
    CHECK(got.offload.whole_layers == 0);
    CHECK(got.offload.expert_layers >= expected.fewest);
    CHECK(got.offload.expert_layers <= expected.most);
    CHECK(got.context >= (got.uses_cpu() ? 65536 : 32768));
    CHECK(got.host.buffers == 0);
    CHECK(got.on_disk == 0);
}

TEST_CASE("Without a card a model stays in memory, or maps its experts, or is refused") {
    CHECK(plan(dense(), machine(0)).context > 200000);
    CHECK(plan(sparse(), machine(0)).context == kModelContext);
    CHECK(plan(sparse(), machine(0)).on_disk == 0);
    CHECK(!try_plan(dense(), machine(0, 14 * kGiB)));
    CHECK(!try_plan(dense(), machine(0), {.ram = 14 * kGiB}));
    CHECK(plan(dense(), machine(0, 17 * kGiB)).context < 32768);

    const Plan mapped = plan(sparse(), machine(0, 14 * kGiB));
    CHECK(mapped.on_disk > 17 * kGiB);
    CHECK(mapped.context >= 32768);
    CHECK(mapped.host.total() < 7 * kGiB);
    const Plan beside_a_card = plan(sparse(), machine(12, 6 * kGiB));
    CHECK(beside_a_card.offload == plan(sparse(), machine(12)).offload);
    CHECK(beside_a_card.on_disk > 10 * kGiB);
    CHECK(beside_a_card.on_disk < mapped.on_disk);
}

TEST_CASE("Layers on the CPU keep their keys in host memory, which then bounds the context") {
    const Plan roomy = plan(dense(), machine(8));
    const Plan tight =
        plan(dense(), machine(8, roomy.host.total() - roomy.host.large_requests - roomy.host.bookkeeping - 2 * kGiB));
    CHECK(roomy.host.buffers > kGiB);
    CHECK(tight.context < 32768);
    CHECK(tight.host.total() <= tight.host.limit);
}

TEST_CASE("A shorter context or q8 keys leave more layers on the card") {
    const int usual = plan(dense(), machine(16)).offload.whole_layers;
    const Plan brief = plan(dense(), machine(16), {.context = 4000});
    CHECK(brief.context == 4000);
    CHECK(brief.offload.whole_layers < usual);
    CHECK(plan(dense(), machine(16), {.context = 131072}).offload.whole_layers > usual);
    CHECK(plan(header_of("Qwen3.5 27B", KvType::kQ8), machine(16)).offload.whole_layers < usual);
    CHECK_THROWS_WITH(try_plan(dense(), machine(16), {.context = 300000}), ContainsSubstring("262144"));
}

TEST_CASE("A plan has no more slots than a step has rows") {
    CHECK(plan(dense(), machine(0), {.slots = 300}).slots == 256);
    CHECK(plan(sparse(), machine(0), {.slots = 300}).slots == 300);
    CHECK(plan(dense(), machine(24), {.slots = 4096}).slots == 2048);
}

TEST_CASE("The default placement does not follow free memory as it wobbles") {
    for (const size_t card : {8, 12, 16, 24}) {
        for (const Program* program : {&dense(), &sparse()}) {
            const Plan idle = plan(*program, machine(card, 30 * kGiB, 0));
            const Plan busy = plan(*program, machine(card, 27 * kGiB, 1250 * kMiB));
            CHECK(busy.offload == idle.offload);
            CHECK(busy.context == idle.context);
        }
    }
    const auto budget = [](size_t taken, std::optional<size_t> vram = {}) {
        return vram_budget(machine(24, 0, taken * kMiB).gpu.value_or(gpu::DeviceInfo{}), 0, vram);
    };
    CHECK(budget(4900) == 18 * kGiB);
    CHECK(budget(5800) == 18 * kGiB);
    CHECK(budget(24000) == 0);
    CHECK(budget(1000, 12 * kGiB + 1) == 12 * kGiB + 1);
    CHECK(budget(1000, 24 * kGiB) == 23 * kGiB);
}

// Sizes are in GiB: what the host has available, and what the GPU's driver offers.
Machine unified(size_t ram, size_t heaps, size_t carve_out = 0) {
    Machine one = machine(heaps, ram * kGiB, 0);
    one.gpu = {.api = "vulkan",
               .name = "the GPU",
               .type = gpu::DeviceType::kIntegrated,
               .free_memory = heaps * kGiB,
               .total_memory = heaps * kGiB,
               .max_allocation = 4 * kGiB,
               .carve_out = carve_out * kGiB};
    return one;
}

TEST_CASE("An integrated GPU shares the host's memory with --ram, and leaves the system some") {
    struct Case {
        const char* name;
        size_t ram, heaps, carve_out, vram;
        bool splits;
    };
    const Case given = GENERATE(Case{"DGX Spark", 115, 120, 0, 106, false}, Case{"Strix Halo", 120, 63, 0, 62, false},
                                Case{"Strix Halo with 96 GiB set aside", 28, 111, 95, 110, false},
                                Case{"Strix Halo with all of its memory as GTT, half in use", 60, 124, 0, 51, false},
                                Case{"Intel with 32 GiB", 29, 15, 0, 14, true});
    CAPTURE(given.name);
    for (const Program* program : {&dense(), &sparse()}) {
        const Machine computer = unified(given.ram, given.heaps, given.carve_out);
        const Plan got = plan(*program, computer);
        const size_t all = (given.ram + given.carve_out) * kGiB;
        CHECK(got.card.limit == given.vram * kGiB);
        CHECK(got.uses_cpu() == given.splits);
        CHECK(got.context >= 32768);
        CHECK(got.host.total() + got.cache_host <= got.host.limit);
        CHECK(got.card.limit + got.host.limit <= all - 3 * kGiB / 2);

        const Plan greedy = plan(*program, computer, {.vram = 1000 * kGiB, .ram = 1000 * kGiB});
        CHECK(greedy.card.limit >= got.card.limit);
        CHECK(greedy.card.limit + greedy.host.limit <= all);
    }
}

TEST_CASE("An integrated GPU adds no memory to the host's") {
    // The 27B's weights take 15.6 GiB, which twice 13 would hold.
    CHECK(!try_plan(dense(), unified(13, 12)));
    CHECK(!try_plan(dense(), unified(13, 12), {.vram = 8 * kGiB}));
    CHECK_THAT(advice(dense(), unified(13, 12)), !ContainsSubstring("--vram") && !ContainsSubstring("--ram"));

    const std::string capped = advice(dense(), unified(115, 120), {.vram = 100 * kMiB});
    CHECK(try_plan(dense(), unified(115, 120), {.vram = static_cast<size_t>(number_after(capped, "--vram ")) * kMiB}));
}

TEST_CASE("No plan passes its limits, and the engine arrives at its figures") {
    std::mt19937 random(7);
    const auto between = [&](size_t low, size_t high) { return low + random() % (high - low); };
    int planned = 0;
    for (int round = 0; round < 40; ++round) {
        const Program& program = round % 2 == 0 ? dense() : sparse();
        FitOptions options{.vram = between(1000, 23000) * kMiB, .slots = static_cast<int>(between(1, 33))};
        if (round % 3 == 0) options.context = static_cast<int>(between(2, 150000));
        const std::optional<Plan> got =
            try_plan(program, machine(round % 5 == 0 ? 0 : 24, between(2000, 30000) * kMiB), options);
        if (!got) continue;
        ++planned;
        CAPTURE(round);
        CHECK(got->card.total() <= options.vram);
        CHECK(got->host.total() + got->cache_host <= got->host.limit);
        const Limits limits = resolve_limits({.sizes = program.sizes, .max_rows = 256}, {.slots = options.slots,
                                                                                         .model_context = kModelContext,
                                                                                         .context = options.context,
                                                                                         .memory = got->memory});
        CHECK(limits.context == got->context);
        CHECK(limits.context == options.context.value_or(limits.context));
        CHECK(limits.cache_budget == got->cache_ram);
        CHECK(limits.memory <= got->card.buffers + got->host.buffers);
    }
    CHECK(planned >= 20);
}

TEST_CASE("Requests have room on any placement, and large ones get more where memory is spare") {
    for (const size_t card : {0, 8, 24}) {
        const Plan got = plan(dense(), machine(card));
        CHECK(got.host.large_requests > 512 * kMiB);
        CHECK(got.server.bytes >= got.host.large_requests + 80 * kMiB);
        CHECK(got.server.bytes < got.host.large_requests + got.host.workspace);
    }
    CHECK(plan(dense(), machine(0, 17 * kGiB)).host.large_requests < kMiB);
    CHECK(!try_plan(dense(), machine(24), {.ram = 100 * kMiB}));
}

TEST_CASE("A plan maps no more than ulimit allows") {
    Machine limited = machine(0);
    for (const size_t gibibytes : {20, 24, 40, 100}) {
        limited.addresses = gibibytes * kGiB;
        const Plan got = plan(dense(), limited);
        CHECK(got.host.total() + 2 * got.host.buffers + got.server.stack_addresses < limited.addresses);
    }
    limited.addresses = 15 * kGiB;
    CHECK_THAT(advice(dense(), limited), ContainsSubstring("a higher ulimit") && !ContainsSubstring("--ram"));
}

TEST_CASE("A refusal says what would fit, and that does") {
    const Machine small = machine(0, 14 * kGiB);
    const std::string plain = advice(dense(), small);
    CHECK_THAT(plain, ContainsSubstring("does not fit in 14.0 GiB of memory") && ContainsSubstring("IQ3_XXS"));
    const auto enough = static_cast<size_t>((number_after(plain, "; ") + 0.05) * kGiB);
    CHECK(plan(dense(), machine(0, enough)).context >= 32768);
    CHECK(plan(dense(), machine(0, enough - 120 * kMiB)).context < 32768);

    const std::vector<Variant> variants = {
        {"a/b:Q2_K", 9 * kGiB}, {"a/b:Q3_K_M", 13 * kGiB}, {"a/b:IQ3_S", 21 * kGiB / 2}};
    CHECK_THAT(advice(dense(), small, {}, {variants}), ContainsSubstring("-m a/b:IQ3_S (10.5 GiB)"));
    CHECK_THAT(advice(dense(), machine(0, 9 * kGiB)),
               ContainsSubstring("IQ2_XXS") && ContainsSubstring("a context of"));
    CHECK_THAT(advice(dense(), machine(0), {.ram = 14 * kGiB}), ContainsSubstring("--ram "));

    const Machine short_of_keys = machine(0, 22 * kGiB);
    const std::string long_context = advice(dense(), short_of_keys, {.context = 131072});
    CHECK_THAT(long_context, ContainsSubstring("--kv-type q8"));
    CHECK(try_plan(header_of("Qwen3.5 27B", KvType::kQ8), short_of_keys, {.context = 131072}));
    const int context = static_cast<int>(number_after(long_context, "--context "));
    // It still holds once other programs have taken a little more, and is otherwise the most that fits.
    const Machine busier = machine(0, 22 * kGiB - 256 * kMiB);
    CHECK(try_plan(dense(), busier, {.context = context}));
    CHECK(!try_plan(dense(), busier, {.context = context + 1}));
    CHECK_THAT(advice(dense(), short_of_keys, {.context = kModelContext}),
               !ContainsSubstring("q8") && !ContainsSubstring("a GGUF file"));

    const std::string capped = advice(dense(), machine(24), {.vram = 100 * kMiB});
    CHECK_THAT(capped, ContainsSubstring("--backend cpu"));
    CHECK(try_plan(dense(), machine(24), {.vram = static_cast<size_t>(number_after(capped, "--vram ")) * kMiB}));
}

// It only counts: a backend that frees nothing has allocated its peak.
class CountingDevice final : public test::WrappedDevice {
public:
    explicit CountingDevice(gpu::DeviceInfo info) : info_(std::move(info)) {}

    [[nodiscard]] const gpu::DeviceInfo& info() const override { return info_; }
    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
        if (place == gpu::Place::kDevice) allocated += bytes;
        return WrappedDevice::allocate(bytes, place);
    }

    size_t allocated = 0;

private:
    gpu::DeviceInfo info_;
};

TEST_CASE("A device is asked for what was planned, and never for more than --vram", "[.gpu]") {
    ModelConfig config = config_of("Qwen3.5 35B-A3B");
    config.layers = 8;
    config.width = 512;
    config.vocab = 32768;
    config.experts.count = 48;
    const Program program = record_model(config, Header(), false);
    const Machine lavapipe{.memory = 64 * kGiB, .threads = 2, .gpu = test::gpu_device()->info()};
    // The backend sets this much aside for the driver and for partly filled slabs.
    constexpr size_t kAllowance = 288 * kMiB;

    // From all on the device down the ladder: each is the first plan with one more kind of part on the host.
    const int kinds = GENERATE(0, 1, 2);
    Plan got = plan(program, lavapipe, {.vram = kGiB});
    while ((got.offload.expert_layers > 0) + (got.offload.whole_layers > 0) < kinds) {
        got = plan(program, lavapipe, {.vram = got.least_vram - 1});
    }
    const auto device = std::make_shared<CountingDevice>(got.gpu.value_or(gpu::DeviceInfo{}));
    const auto backend = make_split_backend(program, got.offload, device, {.threads = 2});
    CAPTURE(kinds);
    CHECK(device->allocated > got.card.weights);
    CHECK(device->allocated <= got.card.weights + got.card.workspace - kAllowance + 2 * kMiB);
    CHECK(device->allocated >= got.card.weights + got.card.workspace - kAllowance - 2 * kMiB);

    const size_t fixed = device->allocated;
    BufferAllocator allocator(*backend, got.memory, got.cache_ram);
    std::vector<Buffer> held;
    const Pool pool = GENERATE(Pool::kState, Pool::kPage);
    while (held.emplace_back(allocator.take(pool, Use::kRunning))) backend->prepare(pool, held.back().id());
    CHECK(device->allocated <= got.card.limit);
    CHECK(device->allocated - fixed >= got.card.buffers * 3 / 4);
}

}  // namespace
}  // namespace reprise
