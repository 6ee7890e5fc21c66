// A GPU and the CPU together. The step suite holds one such split to the rest of the contract.
#include "backends/split/split_backend.h"

#include <atomic>
#include <set>

#include "backends/gpu/kernels/streamed.h"
#include "backends/split/cut.h"
#include "tests/backends/plain_ops.h"
#include "tests/backends/reader.h"
#include "tests/backends/wrapped_device.h"

namespace reprise::test {
namespace {

constexpr GpuOptions kExact{.exact = true, .threads = 2};

constexpr Offload kOffloads[] = {{.expert_layers = 1},
                                 {.expert_layers = kStackLayers},
                                 {.whole_layers = 1},
                                 {.expert_layers = kStackLayers, .whole_layers = 3},
                                 {.whole_layers = kStackLayers, .embedding = true}};

// Counts the memory that is asked of the device, and what is copied. It has no matrix units, which round differently.
class Meter final : public WrappedDevice {
public:
    [[nodiscard]] const gpu::MatrixUnits* matrix_units() const override { return nullptr; }

    void copy(gpu::Region from, gpu::Region to, size_t bytes) override {
        copied += bytes;
        WrappedDevice::copy(from, to, bytes);
    }

    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
        if (place == gpu::Place::kDevice) taken += bytes;
        return WrappedDevice::allocate(bytes, place);
    }

    size_t taken = 0;
    std::atomic<size_t> copied = 0;
};

Reader read_in_steps(Backend& backend, std::initializer_list<int> steps) {
    Random random(1);
    Reader reader{0, random_tokens(random)};
    for (const int rows : steps) reader.advance(backend, rows, rows > 3);
    return reader;
}

Program stack(unsigned seed, bool quantized = false) {
    return RandomProgram(seed, quantized, Layers::kStack).program;
}

}  // namespace

TEST_CASE("each kind of split agrees with the plain twins, and names itself", "[.gpu]") {
    const F32Inputs unrounded;
    const Program program = stack(2);
    std::vector<std::vector<double>> expected;
    std::set<std::string> names{make_gpu_backend(program, gpu_device(), kExact)->traits().arithmetic};
    for (const Offload& offload : kOffloads) {
        CAPTURE(offload.expert_layers, offload.whole_layers);
        const auto backend = with_pools(make_split_backend(program, offload, gpu_device(), kExact));
        const Reader reader = read_in_steps(*backend, {59, 1, 3, 2, 7});
        if (expected.empty()) expected = plain_logprobs(program, std::span(reader.tokens).first(reader.position));
        CHECK(worst_error(reader, expected) < 1e-3);
        CHECK(names.insert(backend->traits().arithmetic).second);
    }
}

TEST_CASE("with no more than the embedding on the host, a split is the GPU alone", "[.gpu]") {
    const Program program = stack(0, true);
    const auto alone = with_pools(make_gpu_backend(program, gpu_device(), kExact));
    const Reader expected = read_in_steps(*alone, {9, 1});
    for (const bool embedding : {false, true}) {
        const auto backend = with_pools(make_split_backend(program, {.embedding = embedding}, gpu_device(), kExact));
        CHECK((read_in_steps(*backend, {9, 1}).choices == expected.choices));
        CHECK(backend->traits().arithmetic == alone->traits().arithmetic);
        CHECK(backend->traits().queues_steps);
    }
}

TEST_CASE("what stays on the host leaves the device, byte for byte as foretold", "[.gpu]") {
    const Program program = stack(0, true);
    const auto measure = [&](const Offload& offload) {
        const auto meter = std::make_shared<Meter>();
        const auto backend = make_split_backend(program, offload, meter, kExact);
        const SplitBytes bytes = split_backend_bytes(program, offload, meter->info(), kExact);
        for (const Pool pool : {Pool::kState, Pool::kRecord, Pool::kPage}) {
            CHECK(backend->traits().sizes.of(pool) == program.sizes.of(pool));
            CHECK(bytes.device_buffers.of(pool) + bytes.host_buffers.of(pool) == program.sizes.of(pool));
        }
        return std::pair(meter->taken, bytes);
    };
    const auto [whole, foretold] = measure({});
    CHECK((foretold.host == 0 && foretold.device == gpu_backend_bytes(program, gpu_device()->info())));
    for (const Offload& offload : kOffloads) {
        const auto [taken, bytes] = measure(offload);
        CHECK(taken < whole);
        CHECK(whole - taken == foretold.device - bytes.device);
        CHECK(bytes.host > whole - taken);
        const size_t attention_layers = offload.whole_layers / 2;
        CHECK(bytes.host_buffers.page == attention_layers * page_layout(program).front().slice_bytes());
    }
}

TEST_CASE("long steps stream the host's matrices, short ones do not, and both give the same bits", "[.gpu]") {
    const GpuOptions options{.exact = true};
    for (auto [offload, quantized] : {std::pair(kOffloads[1], true), {kOffloads[3], true}, {kOffloads[3], false}}) {
        CAPTURE(offload.whole_layers, quantized);
        const Program program = stack(0, quantized);
        const auto meter = std::make_shared<Meter>();
        const auto plain = with_pools(make_split_backend(program, offload, meter, options));
        const size_t plain_bytes = split_backend_bytes(program, offload, meter->info(), options).device;
        const size_t plain_taken = std::exchange(meter->taken, 0);

        offload.streams_weights = true;
        const SplitBytes bytes = split_backend_bytes(program, offload, meter->info(), options);
        const auto backend = with_pools(make_split_backend(program, offload, meter, options));
        CHECK(meter->taken - plain_taken == bytes.device - plain_bytes);
        CHECK(backend->traits().arithmetic == plain->traits().arithmetic);
        REQUIRE((bytes.streams_from > 32 && bytes.streams_from < 70));
        Random random(1);
        Reader reader{0, random_tokens(random)};
        for (const int rows : {70, 1}) {
            meter->copied = 0;
            reader.advance(*backend, rows);
            CHECK((rows == 1 ? meter->copied == 0 : meter->copied > bytes.host_weights / 4));
        }
        meter->copied = 0;
        CHECK((read_in_steps(*backend, {32, 32, 7}).choices == reader.choices));
        CHECK(meter->copied == 0);
    }
}

TEST_CASE("weights that the device multiplies with other bits are not streamed, and the log says so", "[.gpu]") {
    // Its eight-bit weights are a little too large.
    struct Skewed final : WrappedDevice {
        std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
            std::vector<gpu::Launch> changed(launches.begin(), launches.end());
            for (gpu::Launch& launch : changed) {
                auto& params = *reinterpret_cast<gpu::StreamedParams*>(launch.params.data());
                if (launch.kernel.starts_with("streamed") && params.bits == 8) params.scale_unit = 1 + 0x1p-23F;
            }
            return WrappedDevice::record(changed);
        }
    };
    Program program = RandomProgram(0, true, Layers::kExperts).program;
    program.layer_bounds = {1, program.ops.size()};
    const ExpertsOp& experts = *ops_of<ExpertsOp>(program).front();
    Random random(1);
    for (const MatrixId id : {experts.gate, experts.up, experts.down}) {
        Matrix& matrix = program.matrices[id];
        const WeightType type = id == experts.up ? WeightType::kQ4_0 : WeightType::kQ8_0;
        matrix = matrix_of(type, matrix.rows, matrix.cols, random_floats(random, matrix.rows * matrix.cols, 0, 0.06F));
    }
    std::vector<std::string> lines;
    const auto backend = with_pools(make_split_backend(program, {.expert_layers = 1, .streams_weights = true},
                                                       std::make_shared<Skewed>(), {.exact = true}, {},
                                                       [&](const std::string& line) { lines.push_back(line); }));
    REQUIRE(lines.size() == 1);
    CHECK(lines[0].starts_with("Q8_0 weights stay on the CPU"));
    CHECK((read_in_steps(*backend, {40}).choices == read_in_steps(*backend, {20, 20}).choices));
    CHECK(lines.back().starts_with("A long step has streamed"));
}

TEST_CASE("a GPU records the trunk and any streaming ahead, and a decode step then adds only its sampling", "[.gpu]") {
    struct Card final : WrappedDevice {
        Card() { card.type = gpu::DeviceType::kIntegrated; }
        [[nodiscard]] const gpu::DeviceInfo& info() const override { return card; }
        std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
            ++recordings;
            return WrappedDevice::record(launches);
        }

        gpu::DeviceInfo card = gpu_device()->info();
        int recordings = 0;
    };
    Program program = RandomProgram(0, true, Layers::kExperts).program;
    program.layer_bounds = {1, program.ops.size()};
    for (const Offload& offload : {Offload{}, Offload{.expert_layers = 1, .streams_weights = true}}) {
        const auto card = std::make_shared<Card>();
        const auto backend = with_pools(make_split_backend(program, offload, card, {}));
        CHECK((backend->traits().streaming_seconds > 0) == offload.streams_weights);
        card->recordings = 0;
        Random random(1);
        Reader reader{0, random_tokens(random)};
        for (const int rows : {1, 3, 32, 33, 200}) {
            SequenceStep step = reader.plan(rows, true);
            step.outputs = 1;
            CHECK(!run_alone(*backend, step).failed);
            reader.saves.clear();
        }
        CHECK(card->recordings == 1);
    }
}

TEST_CASE("the draft head finds its carry in the device's part of a state") {
    Program program = stack(0);
    const auto carry_of = [](const Program& of) { return std::get<ShiftOp>(of.ops[of.ops.size() - 3]).slice; };
    program.draft = DraftHead{.carry = carry_of(program)};
    const split::Cut cut(program, {.whole_layers = 1});
    const RecurrentSlice carry = cut.gpu.program.draft->carry;
    CHECK((carry.state == carry_of(cut.gpu.program).state && carry.record == carry_of(cut.gpu.program).record));
    CHECK(sizeof(float) * (program.draft->carry.state - carry.state) == cut.cpu.program.sizes.state);
    CHECK(cut.cpu.program.sizes.state > 0);
}

TEST_CASE("each run of the CPU's ops is one stage, to and from which only live values cross") {
    using split::Site;
    const Program program = stack(0);
    const split::Cut cut(program, {.expert_layers = kStackLayers, .whole_layers = 2});
    const std::vector<split::StagePlan> stages = split::schedule(cut.whole, cut.sites);
    REQUIRE(stages.size() == 7);
    for (size_t i = 0; i < stages.size(); ++i) {
        const bool on_cpu = i % 3 == 2;
        CHECK(stages[i].site == (on_cpu ? Site::kCpu : Site::kGpu));
        CHECK(stages[i].after == (on_cpu ? std::optional(i - 2) : std::nullopt));
        CHECK(stages[i].first == (i == 0 ? 0 : stages[i - 1].end));
    }
    CHECK(stages.back().end == cut.whole.ops.size());
    const ValueId residual = std::get<EmbedOp>(program.ops[0]).out;
    const ValueId early = std::get<MatmulOp>(program.ops[1]).projections[0].out;
    const ValueId scores = std::get<ExpertsOp>(cut.cpu.program.ops.back()).scores;
    CHECK((stages[0].outputs == std::vector{residual} && stages[3].inputs == std::vector{residual}));
    // The first layer's value waits on the CPU until the GPU reads it.
    CHECK((stages[3].outputs == std::vector{residual, scores} && stages[6].inputs == std::vector{residual, early}));
    // The shared expert runs while the CPU works.
    REQUIRE(stages[4].end == stages[4].first + 1);
    CHECK(std::get<MatmulOp>(cut.whole.ops[stages[4].first]).projections.size() == 2);
}

}  // namespace reprise::test
