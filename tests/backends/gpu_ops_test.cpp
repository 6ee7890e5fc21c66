// What the step suite does not reach on a GPU: each path of the matmuls, and launches that run side by side.
#include <set>

#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/matrix_units.h"
#include "backends/gpu/planes.h"
#include "backends/weights/random_blocks.h"
#include "tests/backends/plain_ops.h"
#include "tests/backends/reader.h"
#include "tests/backends/wrapped_device.h"

namespace reprise::test {
namespace {

using namespace gpu;

constexpr int kWidth = 96;

// Notes what is recorded, and can turn round each run of launches that may overlap.
class Watcher final : public WrappedDevice {
public:
    [[nodiscard]] const MatrixUnits* matrix_units() const override { return units; }

    std::unique_ptr<Recording> record(std::span<const Launch> all) override {
        std::vector<Launch> launches;
        size_t group_start = 0;
        for (const Launch& launch : all) {
            kernels.insert(launch.kernel);
            if (!launch.overlaps) group_start = launches.size();
            const size_t at = reverses ? group_start : launches.size();
            launches.insert(launches.begin() + static_cast<int>(at), launch)->overlaps = false;
        }
        // A real GPU also records every larger step, at the start.
        const bool one_row = all[0].kernel == "embed" && all[0].groups.x == 1;
        if (one_row) serial_steps = std::ranges::count(all, false, &Launch::overlaps);
        return WrappedDevice::record(launches);
    }

    const MatrixUnits* units = nullptr;
    bool reverses = false;
    std::set<std::string_view> kernels;
    size_t serial_steps = 0;
};

Reader read_in_steps(const Program& program, const std::shared_ptr<Watcher>& device, const std::vector<int>& steps) {
    Random random(1);
    Reader reader{0, random_tokens(random)};
    const auto backend = with_pools(make_gpu_backend(program, device, {}));
    for (const int rows : steps) reader.advance(*backend, rows);
    return reader;
}

// The portable kernels are compared with a twin that rounds inputs as they do.
double error_of(const Program& program, const std::shared_ptr<Watcher>& device, const std::vector<int>& steps) {
    const Reader reader = read_in_steps(program, device, steps);
    const auto tokens = std::span(reader.tokens).first(reader.position);
    return worst_error(reader, plain_logprobs(program, tokens, device->units == nullptr ? 32 : 1));
}

Matrix normal_matrix(Random& random, WeightType type, int rows, int cols) {
    std::vector<std::byte> bytes(rows * row_bytes(type, cols));
    fill_with_random_blocks(type, 1 / std::sqrt(cols), random, bytes);
    return matrix_of(type, rows, cols, std::move(bytes));
}

// Matrix 0 is the embedding and the head, and value 0 goes from one to the other.
Program with_table(Random& random, int width = kWidth) {
    return {.matrices = {normal_matrix(random, WeightType::kF32, kVocab, width)},
            .value_widths = {width},
            .ops = {EmbedOp{0, 0}}};
}

// Scores come from a table, so that no rounding changes the choices. Many of them tie, and expert 0 is in most demand.
Program with_experts(int experts, int used, WeightType gate, WeightType others) {
    const int block = std::max(info_of(gate).block_values, info_of(others).block_values);
    const int width = std::max(kWidth, block);
    const int inner = std::max(160, block);
    Random random(experts);
    Program program = with_table(random, width);
    std::vector<float> scores = random_floats(random, kVocab * experts, 0, 1.5F);
    for (size_t i = 0; i < scores.size(); ++i) scores[i] = std::round(scores[i] + (i % experts == 0 ? 2.0F : 0.0F));
    program.matrices.insert(
        program.matrices.end(),
        {matrix_of(WeightType::kF32, kVocab, experts, scores), normal_matrix(random, gate, experts * inner, width),
         normal_matrix(random, others, experts * inner, width), normal_matrix(random, others, experts * width, inner)});
    program.value_widths.push_back(experts);
    program.ops.emplace_back(EmbedOp{1, 1});
    program.ops.emplace_back(ExpertsOp{0, {random_floats(random, width, 1, 0.2F), 1e-6F}, 1, used, 2, 3, 4, 0});
    return program;
}

// Three products of the embedding are added to one another.
Program with_activations(WeightType type) {
    Random random(2);
    Program program = with_table(random);
    program.value_widths.push_back(kWidth);
    program.hidden = 1;
    for (const Activation activation : {Activation::kTanh, Activation::kSigmoid, Activation::kSquaredRelu}) {
        const auto matrix = static_cast<MatrixId>(program.matrices.size());
        program.matrices.push_back(normal_matrix(random, type, kWidth, kWidth));
        const RmsNorm norm{std::vector<float>(kWidth, 1), 1e-6F};
        program.ops.emplace_back(MatmulOp{0, norm, {{matrix, {}, 1, activation}}, matrix > 1});
    }
    return program;
}

// One input that rounds to the other neighbour moves a log-probability by about this much.
constexpr double kOneCode = 2e-3;
// Operands of 16 bits.
constexpr double kHalves = 1e-2;

}  // namespace

TEST_CASE("quantised experts and activations agree with their plain twins", "[.gpu]") {
    const auto device = std::make_shared<Watcher>();
    const std::vector<int> steps{1, 1, 3, 40};
    CHECK(error_of(with_activations(WeightType::kQ8_0), device, steps) < kOneCode);
    CHECK(error_of(with_experts(16, 3, WeightType::kQ4_0, WeightType::kQ4_0), device, steps) < kOneCode);
    CHECK(error_of(with_experts(272, 16, WeightType::kF16, WeightType::kQ8_0), device, steps) < kOneCode);
}

TEST_CASE("experts of every low-bit type agree with their plain twins", "[.gpu]") {
    const auto device = std::make_shared<Watcher>();
    for (const WeightTypeInfo& info : kWeightTypes) {
        if (format_of(info.type) < kGroupBytes) continue;
        CAPTURE(info.name);
        CHECK(error_of(with_experts(16, 2, info.type, info.type), device, {1, 5}) < kOneCode);
    }
    CHECK((device->kernels.contains("experts_one_lowbit") && device->kernels.contains("experts_many_lowbit")));
}

// The scores come from a table, so the routing is pinned, and the bound is on the worst token.
TEST_CASE("on matrix units experts and activations agree with their plain twins, with the same bits at every load",
          "[units][.gpu]") {
    const auto device = std::make_shared<Watcher>();
    device->units = gpu_device()->matrix_units();
    if (device->units == nullptr) SKIP("the device has no matrix units");
    using enum WeightType;
    for (const auto& [gate, others] : {std::pair(kQ5_0, kQ5_0), {kBF16, kBF16}, {kIQ3_XXS, kQ2_K}}) {
        CAPTURE(info_of(gate).name);
        if (gate == others) CHECK(error_of(with_activations(gate), device, {1, 3, 32}) < kHalves);
        const Program program = with_experts(16, 4, gate, others);
        const Reader whole = read_in_steps(program, device, {100});
        CHECK(worst_error(whole, plain_logprobs(program, std::span(whole.tokens).first(100), 1)) < kHalves);
        const Reader cut = read_in_steps(program, device, {1, 1, 2, 7, 32});
        CHECK(std::ranges::equal(cut.choices, std::span(whole.choices).first(cut.choices.size())));
    }
    CHECK(std::ranges::none_of(device->kernels, [](std::string_view name) {
        return name.starts_with("matmul_") || name.ends_with("_one") || name.ends_with("_many");
    }));
}

TEST_CASE("on int8 matrix units experts and activations agree with their plain twins, with the same bits at every load",
          "[int8][.gpu]") {
    const auto device = std::make_shared<Watcher>();
    if (gpu_device()->matrix_units() != nullptr) device->units = gpu_device()->matrix_units()->with_int8();
    if (device->units == nullptr) SKIP("the device has no int8 matrix units");
    using enum WeightType;
    for (const Program& program :
         {with_activations(kQ4_1), with_experts(16, 4, kF16, kQ5_0), with_experts(16, 4, kQ2_K, kQ2_K)}) {
        const Reader whole = read_in_steps(program, device, {100});
        CHECK(worst_error(whole, plain_logprobs(program, std::span(whole.tokens).first(100), 32)) < kHalves);
        const Reader cut = read_in_steps(program, device, {1, 1, 2, 7, 32});
        CHECK(std::ranges::equal(cut.choices, std::span(whole.choices).first(cut.choices.size())));
    }
    CHECK((device->kernels.contains("int8_matmul_1") && device->kernels.contains("int8_matmul_64")));
}

TEST_CASE("one row's experts have the bits of many rows', with a shared expert and up to 16 chosen", "[units][.gpu]") {
    const auto device = std::make_shared<Watcher>();
    device->units = gpu_device()->matrix_units();
    for (const auto& [experts, used, type] :
         {std::tuple(272, 16, WeightType::kQ8_0), {16, 3, WeightType::kF16}, {16, 9, WeightType::kIQ2_XS}}) {
        CAPTURE(experts);
        Program program = with_experts(experts, used, type, type);
        Random random(1);
        const int width = program.value_widths[0];
        program.matrices.push_back(normal_matrix(random, type, width, width));
        program.matrices.push_back(normal_matrix(random, WeightType::kF32, 1, width));
        program.value_widths.insert(program.value_widths.end(), {width, 1});
        program.ops.insert(program.ops.end() - 1, MatmulOp{0, {}, {{5, {}, 2}, {6, {}, 3}}});
        program.ops.emplace_back(GatedAddOp{2, 3, 0});
        CHECK(error_of(program, device, {1, 1, 3}) < kHalves);
        const Reader one_by_one = read_in_steps(program, device, {1, 1, 1});
        // The two lookups, the experts with the shared one beside them, and the check for finite rows.
        if (device->kernels.contains("narrow_experts")) CHECK(device->serial_steps == 2 + 2 + 1);
        CHECK((one_by_one.choices == read_in_steps(program, device, {3}).choices));
    }
    CHECK(device->kernels.contains("narrow_experts") ==
          (gpu_device()->info().api == "cuda" && device->units != nullptr));
}

TEST_CASE("an activation of a million is served", "[units][.gpu]") {
    Random random(3);
    Program program = with_table(random);
    std::vector<float> huge = random_floats(random, kVocab * kWidth, 0, 1e5F);
    for (size_t i = 0; i < huge.size(); i += kWidth) huge[i] = 1e6F;
    program.matrices.push_back(matrix_of(WeightType::kF32, kVocab, kWidth, huge));
    program.matrices.push_back(normal_matrix(random, WeightType::kQ8_0, kWidth, kWidth));
    program.value_widths.push_back(kWidth);
    program.ops.emplace_back(EmbedOp{1, 1});
    program.ops.emplace_back(MatmulOp{1, {}, {{2, {}, 0}}});
    program.ops.emplace_back(NormOp{0, {std::vector<float>(kWidth, 1), 1e-6F}, 0});
    const auto device = std::make_shared<Watcher>();
    device->units = gpu_device()->matrix_units();
    CHECK(error_of(program, device, {1, 5, 40}) < kHalves);
}

TEST_CASE("a draft head that has the model's experts guesses right", "[.gpu]") {
    Program program = with_experts(16, 3, WeightType::kQ8_0, WeightType::kQ8_0);
    program.draft = DraftHead{program.ops, 0, {}};
    const auto backend = with_pools(make_gpu_backend(program, gpu_device(), {}));
    const std::array<Token, 2> tokens{5, 9};
    const SamplingParams greedy{.temperature = 0};
    std::vector<SequenceStep> steps;
    for (const int drafts : {4, 2}) {
        steps.push_back({.tokens = std::span(tokens).subspan(steps.size(), 1),
                         .prompt_length = 1,
                         .rows = 1 + drafts,
                         .head_drafts = drafts,
                         .outputs = 1 + drafts,
                         .sampling = &greedy});
    }
    std::vector<SequenceResult> results(steps.size());
    backend->run({{}, steps}, results);
    CHECK((results[0].choices.size() == 5 && results[1].choices.size() == 3));
}

TEST_CASE("launches that overlap give the same bits in either order", "[.gpu]") {
    for (const Layers layers : kEveryLayers) {
        CAPTURE(static_cast<int>(layers));
        const Program program = RandomProgram(0, true, layers).program;
        const auto device = std::make_shared<Watcher>();
        const Reader forwards = read_in_steps(program, device, {5, 1, 1, 9});
        device->reverses = true;
        CHECK((read_in_steps(program, device, {5, 1, 1, 9}).choices == forwards.choices));
    }
}

TEST_CASE("RWKV's independent products wait for nothing but their inputs", "[.gpu]") {
    const auto device = std::make_shared<Watcher>();
    read_in_steps(RandomProgram(0, true, Layers::kRwkv).program, device, {1});
    // The embedding; in RWKV-7, the blends, 7 products, 4 more, the recurrence and the output; in RWKV-4, the blends,
    // 3 products, the recurrence and 3 ops in turn; and 5 launches that end every such program.
    CHECK(device->serial_steps == 1 + 5 + 6 + 5);
}

}  // namespace reprise::test
