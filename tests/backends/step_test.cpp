// The step contract, through the Backend interface alone.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/split/split_backend.h"
#include "tests/backends/devices.h"
#include "tests/backends/plain_ops.h"
#include "tests/backends/reader.h"

namespace reprise::test {
namespace {

std::unique_ptr<Backend> start(const Program& program, int threads, bool exact = true) {
#ifndef REPRISE_GPU_CHECK
    if (!gpu_device()) return with_pools(make_cpu_backend(program, threads));
    // A program with layers is shared with the CPU in every way at once.
    if (program.layers() > 0) {
        const Offload offload{.expert_layers = kStackLayers, .whole_layers = 2, .embedding = true};
        return with_pools(make_split_backend(program, offload, gpu_device(), {.exact = exact, .threads = threads}));
    }
#endif
    return with_pools(make_gpu_backend(program, gpu_device(), {.exact = exact, .threads = threads}));
}

// On matrix units, if the device has them: for tests that compare bits, and not with a plain twin.
std::unique_ptr<Backend> start_by_default(const Program& program, int threads) {
    return start(program, threads, false);
}

// A CPU's kernels come in a variant for each instruction set.
template <class Body>
void for_each_variant(const Body& body) {
#ifndef REPRISE_GPU_CHECK
    if (!gpu_device()) return for_each_instruction_set(body);
#endif
    body();
}

// A software GPU is slow, and needs only a few pages, since it has no spans of attention. The emulator is slower.
int length_to_read() {
    if (is_emulated()) return 75;
    return gpu_device() && gpu_device()->info().type == gpu::DeviceType::kSoftware ? 210 : kLength;
}

std::vector<Layers> hybrids() {
    if (!gpu_device()) return {Layers::kHybrid};
    return {Layers::kHybrid, Layers::kStack};
}

// Each kind of program with its seeds. A hybrid has the most options.
std::vector<std::tuple<Layers, unsigned, KvType>> cases(unsigned hybrid_seeds, unsigned other_seeds,
                                                        unsigned q8_seeds) {
    std::vector<std::tuple<Layers, unsigned, KvType>> all;
    for (const Layers layers : kEveryLayers) {
        for (unsigned seed = 0; seed < (layers == Layers::kHybrid ? hybrid_seeds : other_seeds); ++seed)
            all.emplace_back(layers, seed, KvType::kF16);
    }
    if (gpu_device()) all.emplace_back(Layers::kStack, 0, KvType::kF16);
    for (unsigned seed = 0; seed < q8_seeds; ++seed) all.emplace_back(Layers::kHybrid, seed, KvType::kQ8);
    if (q8_seeds > 0 && !gpu_device()) all.emplace_back(Layers::kHybrid, 0, KvType::kQ16);
    return all;
}

// Adds a layer whose queries, keys and values are all the latest value. `shape` has as many heads as KV heads.
void add_bare_attention(Program& program, const AttentionShape& shape) {
    const ValueId in = program.hidden++;
    program.value_widths.push_back(shape.heads * shape.head_size);
    const PageSlice slice = add_page_slice(program, shape);
    append(program, StoreKvOp{in, in, {}, shape, slice});
    append(program, AttendOp{.queries = in, .shape = shape, .slice = slice, .out = program.hidden});
}

// One head of attention to the embeddings.
Program bare_attention(Random& random, int size, KvType kv_type) {
    const float spread = 2 / std::pow(static_cast<float>(size), 0.25F);
    Program program{
        .matrices = {matrix_of(WeightType::kF32, kVocab, size, random_floats(random, kVocab * size, 0, spread))},
        .value_widths = {size},
        .ops = {EmbedOp{0, 0}}};
    add_bare_attention(program, {1, 1, size, {1, 0.01F}, RopePairs::kHalves, kv_type});
    return program;
}

}  // namespace

TEST_CASE("the random programs hold every kind of op") {
    std::set<size_t> kinds;
    for (const Layers layers : kEveryLayers) {
        const Program program = RandomProgram(0, false, layers).program;
        for (const Op& op : program.ops) kinds.insert(op.index());
    }
    CHECK(kinds.size() == std::variant_size_v<Op>);
}

TEST_CASE("sizes that kernels cannot take are refused by name, in the draft head too") {
    const auto refusal = [](void (*check)(const Program&), int head_size) {
        Program program{.value_widths = {head_size}, .draft = DraftHead{}};
        append(program, AttendOp{.shape = {1, 1, head_size}});
        try {
            check(program);
        } catch (const std::runtime_error& error) {
            return std::string(error.what());
        }
        return std::string();
    };
    CHECK(refusal(check_sizes, 24).ends_with("the attention head size is 24, which is not a multiple of 16"));
    CHECK(refusal(check_sizes, 512).empty());
    CHECK(refusal(check_sizes_for_gpu, 512).ends_with("is 512, which is more than the 256 that GPUs take"));
    CHECK(refusal(check_sizes_for_gpu, 256).empty());
}

TEST_CASE("every op agrees with its plain twin", "[device]") {
    const F32Inputs unrounded;
    const int length = length_to_read();
    for (const auto& [layers, seed, kv_type] : cases(6, 3, 0)) {
        CAPTURE(static_cast<int>(layers), seed);
        Random random(seed);
        const Program program = RandomProgram(seed, false, layers, kv_type).program;
        const std::vector<Token> tokens = random_tokens(random);
        const auto expected = plain_logprobs(program, std::span(tokens).first(length));
        for_each_variant([&] {
            Reader reader{0, tokens};
            reader.read_to(*start(program, 2), length);
            CHECK(worst_error(reader, expected) < 1e-3);  // a key or value may round to the other 16-bit neighbour
        });
    }
}

TEST_CASE("attention over q8 pages agrees with a twin that rounds as they do", "[device]") {
    const F32Inputs unrounded;
    const int length = length_to_read();
    Random random(6);
    const auto hybrid = [](unsigned seed) { return RandomProgram(seed, false, Layers::kHybrid, KvType::kQ8).program; };
    std::vector programs{hybrid(0), hybrid(1), hybrid(2)};
    for (const int size : {16, 96, 128, 256}) programs.push_back(bare_attention(random, size, KvType::kQ8));
    for (const Program& program : programs) {
        const AttentionShape shape = page_layout(program).front();
        CAPTURE(shape.head_size);
        const std::vector<Token> tokens = random_tokens(random);
        const int end = shape.heads == 1 ? 70 : length;
        const auto expected = plain_logprobs(program, std::span(tokens).first(end));
        for_each_variant([&] {
            Reader reader{0, tokens};
            reader.read_to(*start(program, 2), end);
            // Here and there a value lies so near a half that the two round it apart.
            std::vector<double> errors;
            for (int t = 0; t + 1 < end; ++t)
                errors.push_back(std::abs(reader.choices[t].logprob - expected[t][tokens[t + 1]]));
            std::ranges::sort(errors);
            CHECK(errors[errors.size() * 3 / 4] < 5e-4);  // the CPU rounds queries and weights to 16 bits
            CHECK(worst_error(reader, expected) < 1e-2);
        });
    }
}

#ifndef REPRISE_GPU_CHECK
TEST_CASE("rounding inputs to bf16 moves every op's results by about that rounding") {
    if (!cpu::extensions().bf16_dot) SKIP("this CPU does not round them");
    constexpr int kEnd = 60;
    for (const Layers layers : kEveryLayers) {
        CAPTURE(static_cast<int>(layers));
        Random random(0);
        const Program program = RandomProgram(0, false, layers).program;
        Reader reader{0, random_tokens(random)};
        const auto expected = plain_logprobs(program, std::span(reader.tokens).first(kEnd));
        reader.read_to(*with_pools(make_cpu_backend(program, 2)), kEnd);
        // In a few rows the rounding chooses another expert.
        int close = 0;
        for (int t = 0; t < kEnd; ++t)
            close += std::abs(reader.choices[t].logprob - expected[t][reader.tokens[t + 1]]) < 0x1p-6;
        CHECK(close > kEnd * 3 / 4);
    }
}

TEST_CASE("attention over q16 pages is as near to unrounded keys and values as f16 is") {
    for (const int size : {16, 96, 128, 256}) {
        CAPTURE(size);
        const auto program = [&](KvType type) {
            Random same(size);
            return bare_attention(same, size, type);
        };
        Random random(6);
        const std::vector<Token> tokens = random_tokens(random);
        const auto exact = plain_logprobs(program(KvType::kQ16), std::span(tokens).first(200));
        for_each_instruction_set([&] {
            const auto error = [&](KvType type) {
                Reader reader{0, tokens};
                reader.read_to(*start(program(type), 2), 200);
                return worst_error(reader, exact);
            };
            CHECK(error(KvType::kQ16) < 1.5 * error(KvType::kF16));
        });
    }
}

TEST_CASE("q16's sums hold when every key is the query and every value is at its limit") {
    for (const int size : {16, 256}) {
        // The head reads 1 or -1 times the result's first dimension.
        std::vector<float> head(static_cast<size_t>(kVocab) * size);
        for (int token = 0; token < kVocab; ++token) head[token * size] = token % 2 == 0 ? 1 : -1;
        Program program{.matrices = {matrix_of(WeightType::kF32, kVocab, size, std::vector(head.size(), 1.0F)),
                                     matrix_of(WeightType::kF32, kVocab, size, head)},
                        .value_widths = {size},
                        .ops = {EmbedOp{0, 0}},
                        .head = 1};
        add_bare_attention(program, {1, 1, size, {1e-4F}, RopePairs::kHalves, KvType::kQ16});
        Random random(1);
        const std::vector<Token> tokens = random_tokens(random);
        const auto expected = plain_logprobs(program, std::span(tokens).first(200));
        for_each_instruction_set([&] {
            Reader reader{0, tokens};
            reader.read_to(*start(program, 2), 200);
            CHECK(worst_error(reader, expected) < 1e-3);
        });
    }
}
#endif

TEST_CASE("layers of attention may differ in shape", "[device]") {
    constexpr int kEnd = 70;
    constexpr int kCut = 21;
    Random random(7);
    Program program = bare_attention(random, 64, KvType::kF16);
    add_bare_attention(program, {2, 2, 32, {0.5F, 0.2F, 0.1F}, RopePairs::kNeighbours, KvType::kQ8});
    add_bare_attention(program, {4, 4, 16, {1, 0.01F}, RopePairs::kHalves, KvType::kF16});
    const auto backend = start(program, 2);
    Reader reader{0, random_tokens(random)};
    reader.advance(*backend, kCut);
    const auto page = bytes_of(*backend, Pool::kPage, 0, kCut);
    reader.read_to(*backend, kEnd);
    CHECK(worst_error(reader, plain_logprobs(program, std::span(reader.tokens).first(kEnd))) < 1e-2);

    // Each layer's slice of a page is cut at the same position.
    CHECK((bytes_of(*backend, Pool::kPage, 0, kCut) == page));
    backend->upload(Pool::kPage, kPages, page);
    Reader restored{.id = 1, .tokens = reader.tokens, .position = kCut};
    restored.read_to(*backend, kEnd);
    CHECK(std::ranges::equal(restored.choices, std::span(reader.choices).subspan(kCut)));
}

TEST_CASE("vectors, RoPE positions and hidden rows agree with the plain twins, in any steps", "[device]") {
    const F32Inputs unrounded;
    constexpr int kImage = 10;  // where a run of vectors begins, which takes 4 RoPE positions for its 24 rows
    constexpr int kText = 34;
    constexpr int kEnd = 50;
    constexpr int kOffset = -20;
    for (const Layers layers : hybrids()) {
        CAPTURE(static_cast<int>(layers));
        Random random(8);
        const Program program = RandomProgram(2, false, layers).program;
        const std::vector<Token> tokens = random_tokens(random);
        const size_t width = program.width(std::get<EmbedOp>(program.ops[0]).out);
        const std::vector<float> image = random_floats(random, (kText - kImage) * width, 0, 1);
        std::vector<std::span<const float>> vectors(kEnd);
        std::vector<int> angles(kEnd);
        for (int t = 0; t < kEnd; ++t) {
            angles[t] = t < kImage ? t : t < kText ? kImage + t % 4 : t + kOffset;
            if (t >= kImage && t < kText) vectors[t] = std::span(image).subspan((t - kImage) * width, width);
        }

        const auto backend = start(program, 2);
        // A neighbour comes first in each step, and asks for one hidden row.
        const auto read = [&](BufferId id, std::initializer_list<int> step_rows) {
            Reader reader{id, tokens};
            Reader neighbour{2, tokens};
            std::vector<float> hidden;
            for (const int rows : step_rows) {
                std::array steps{neighbour.plan(2, true), reader.plan(rows, true)};
                steps[0].hidden_rows = 1;
                steps[1].hidden_rows = rows;
                if (reader.position < kText) {
                    steps[1].vectors = std::span(vectors).subspan(reader.position, rows);
                    steps[1].rope_positions = std::span(angles).subspan(reader.position, rows);
                } else {
                    steps[1].rope_offset = kOffset;
                }
                std::array<SequenceResult, 2> results;
                backend->run({{}, steps}, results);
                neighbour.commit(steps[0], results[0]);
                reader.commit(steps[1], results[1]);
                REQUIRE(results[0].hidden.size() == program.width(program.hidden));
                hidden.insert(hidden.end(), results[1].hidden.begin(), results[1].hidden.end());
            }
            return std::pair(reader, hidden);
        };
        const auto [reader, hidden] = read(0, {7, 12, 1, 15, 1, 14});
        const PlainOutput expected = plain_run(program, {std::span(tokens).first(kEnd), vectors, angles});
        CHECK(worst_error(reader, expected.logprobs) < 1e-3);
        REQUIRE(hidden.size() == kEnd * program.width(program.hidden));
        double worst = 0;
        auto next = hidden.begin();
        for (const std::vector<double>& row : expected.hidden) {
            for (const double value : row) worst = std::max(worst, std::abs(*next++ - value));
        }
        CHECK(worst < 1e-3);
        // The bounds are tight enough to tell that the positions were used.
        CHECK(worst_error(reader, plain_run(program, {std::span(tokens).first(kEnd), vectors}).logprobs) > 1e-2);

        const auto [at_once, hidden_at_once] = read(1, {kEnd});
        CHECK((at_once.choices == reader.choices && hidden_at_once == hidden));
    }
}

TEST_CASE("a step may return the last hidden row and sample nothing", "[device]") {
    Random random(9);
    const auto backend = start(RandomProgram(1, true).program, 2);
    Reader reader{0, random_tokens(random)};
    SequenceStep step = reader.plan(9, true);
    step.hidden_rows = 9;
    const std::vector<float> all = run_alone(*backend, step).hidden;
    step.outputs = 0;
    step.sampling = nullptr;
    step.hidden_rows = 1;
    const SequenceResult last = run_alone(*backend, step);
    CHECK((!last.failed && last.choices.empty() && !all.empty()));
    CHECK(std::ranges::equal(last.hidden, std::span(all).last(all.size() / 9)));
}

TEST_CASE("a step that breaks the contract is refused, and the next one runs", "[device]") {
    Random random(10);
    const auto backend = start(RandomProgram(1, false).program, 2);
    Reader reader{0, random_tokens(random)};
    const SequenceStep good = reader.plan(2, true);
    const std::vector<float> narrow(16);
    const std::array<std::span<const float>, 2> vectors{narrow};
    const std::array<int, 1> angles{};
    std::vector bad(5, good);
    bad[0].rows = bad[0].outputs = 0;
    bad[1].vectors = vectors;
    bad[2].rope_positions = angles;
    bad[3].hidden_rows = 3;
    bad[4].head_drafts = 1;
    int refused = 0;
    for (const SequenceStep& step : bad) {
        try {
            run_alone(*backend, step);
        } catch (const std::logic_error&) {
            ++refused;
        }
    }
    CHECK(refused == 5);
    CHECK(run_alone(*backend, good).choices.size() == 2);
}

TEST_CASE("q8 pages take under 55% of the bytes") {
    for (const int size : {64, 128, 256}) {
        const AttentionShape f16{.kv_heads = 2, .head_size = size};
        const AttentionShape q8{.kv_heads = 2, .head_size = size, .kv_type = KvType::kQ8};
        CHECK(100 * q8.slice_bytes() < 55 * f16.slice_bytes());
    }
}

#ifndef REPRISE_GPU_CHECK
TEST_CASE("quantised experts agree with a twin that rounds its inputs as the CPU does") {
    const F32Inputs unrounded;
    constexpr size_t kShort = 60;
    for (unsigned seed = 0; seed < 8; ++seed) {
        CAPTURE(seed);
        Random random(seed);
        const Program program = RandomProgram(seed, true, Layers::kExperts).program;
        const std::vector<Token> tokens = random_tokens(random);
        const auto expected = plain_logprobs(program, std::span(tokens).first(kShort), kWeightsBlock);
        for_each_instruction_set([&] {
            Reader reader{0, tokens};
            reader.read_to(*start(program, 2), kShort);
            // In a few rows an input lies so near a half that the two round it apart.
            size_t close = 0;
            for (size_t t = 0; t < kShort; ++t)
                close += std::abs(reader.choices[t].logprob - expected[t][tokens[t + 1]]) < 1e-4;
            CHECK(close > kShort * 3 / 4);
        });
    }
}
#endif

TEST_CASE("attention over a long context agrees with its plain twin, row by row or in chunks", "[device]") {
    constexpr int kLong = 4200;  // past the point where a GPU's parts of the context take a second page
    constexpr int kLast = 8;
    Random random(5);
    const Program program = bare_attention(random, 16, KvType::kF16);
    std::vector<Token> tokens(kLong);
    for (Token& token : tokens) token = pick(random, 0, kVocab - 1);
    std::vector<BufferId> pages(kLong / kPageTokens + 1);
    std::iota(pages.rbegin(), pages.rend(), 0);
    const auto read = [&](Backend& backend, int position, int rows, int outputs) {
        return run_alone(backend, {.tokens = tokens,
                                   .prompt_length = kLong,
                                   .position = position,
                                   .rows = rows,
                                   .pages = pages,
                                   .outputs = outputs,
                                   .sampling = &kScoring})
            .choices;
    };
    // The earlier pages come from a program that only stores, which is much quicker.
    Program storing = program;
    storing.ops.pop_back();
    storing.hidden = 0;
    const auto writer = start(storing, 2);
    for (int position = 0; position < kLong - 200; position += 200) read(*writer, position, 200, 0);
    const auto backend = start(program, 2);
    for (int position = 0; position < kLong - 200; position += kPageTokens) {
        const BufferId page = pages[position / kPageTokens];
        const int filled = std::min(kPageTokens, kLong - 200 - position);
        backend->upload(Pool::kPage, page, bytes_of(*writer, Pool::kPage, page, filled));
    }
    const std::vector<TokenChoice> choices = read(*backend, kLong - 200, 200, kLast);
    const auto expected = plain_logprobs(program, tokens);
    for (int i = 0; i < kLast; ++i) {
        CHECK(std::abs(choices[i].logprob - expected[kLong - kLast + i][choices[i].token]) < 1e-3);
        CHECK((read(*backend, kLong - kLast + i, 1, 1)[0] == choices[i]));
    }
}

TEST_CASE("results and state bits do not depend on steps, replay, checkpoints, neighbours or threads", "[device]") {
    for_each_variant([length = length_to_read()] {
        for (const auto& [layers, seed, kv_type] : cases(4, 3, 2)) {
            CAPTURE(static_cast<int>(layers), seed, static_cast<int>(kv_type));
            Random random(seed);
            const Program program = RandomProgram(seed, seed < 2, layers, kv_type).program;
            const std::vector<Token> tokens = random_tokens(random);
            const auto straight = start_by_default(program, 1);
            Reader alone{0, tokens};
            const int mark = pick(random, 1, length - 1);
            alone.read_to(*straight, mark);
            const auto state_at_mark = bytes_of(*straight, Pool::kState, 0);
            alone.read_to(*straight, length);

            const auto backend = start_by_default(program, 2 + static_cast<int>(seed % 2));
            std::vector<Reader> crowd{{0, random_tokens(random)}, {1, tokens}, {2, tokens}};
            while (std::ranges::any_of(crowd, [&](const Reader& reader) { return reader.position < length; })) {
                std::vector<SequenceStep> steps;
                std::vector<Reader*> running;
                for (Reader& reader : crowd) {
                    const int rows =
                        std::min(length - reader.position, pick(random, 0, pick(random, 0, 3) == 0 ? 80 : 3));
                    if (rows == 0) continue;
                    const bool save =
                        reader.position + rows == length || reader.pending + rows > kRecords || pick(random, 0, 5) == 0;
                    const int oldest = reader.position - static_cast<int>(reader.pending);
                    if (oldest <= mark && mark <= reader.position + rows) reader.saves.push_back({mark, 8 + reader.id});
                    steps.push_back(reader.plan(rows, save));
                    running.push_back(&reader);
                }
                if (steps.empty()) continue;
                std::vector<SequenceResult> results(steps.size());
                backend->run({{}, steps}, results);
                for (size_t i = 0; i < steps.size(); ++i) running[i]->commit(steps[i], results[i]);
            }
            for (const BufferId id : {1, 2}) {
                CHECK((crowd[id].choices == alone.choices));
                CHECK((bytes_of(*backend, Pool::kState, id) == bytes_of(*straight, Pool::kState, 0)));
                CHECK((bytes_of(*backend, Pool::kState, 8 + id) == state_at_mark));
            }
        }
    });
}

TEST_CASE("drafts change neither tokens nor state bits, whether all, some or none are right", "[device]") {
    for (const Layers layers : hybrids()) {
        CAPTURE(static_cast<int>(layers));
        Random random(1);
        const auto backend = start_by_default(RandomProgram(1, true, layers).program, 2);
        constexpr int kPrompt = 50;
        const int end = is_emulated() ? 90 : 300;
        Reader plain{0, random_tokens(random), kPrompt};
        Reader drafting{1, plain.tokens, kPrompt};
        plain.read_to(*backend, kPrompt);
        drafting.read_to(*backend, kPrompt);
        for (; plain.position < end; plain.advance(*backend, 1))
            plain.tokens[plain.position] = plain.choices.back().token;

        while (drafting.position < end) {
            // A step without drafts saves the state, and so empties the log.
            const bool save = drafting.pending > 20 || drafting.position == end - 1;
            const int drafts = save ? 0 : std::min(pick(random, 0, kMaxDrafts), end - 2 - drafting.position);
            const int right = pick(random, 0, drafts);
            const int before = drafting.position;
            drafting.tokens = plain.tokens;
            Token& wrong = drafting.tokens[before + 1 + right];
            wrong = (wrong + 1) % kVocab;
            drafting.advance(*backend, 1 + drafts, save);
            REQUIRE(drafting.position == before + 1 + right);
        }
        CHECK((drafting.choices == plain.choices));
        CHECK((bytes_of(*backend, Pool::kState, 1) == bytes_of(*backend, Pool::kState, 0)));
    }
}

TEST_CASE("an op with more parts than kernels take is refused at load") {
    Program program = RandomProgram(2, false).program;
    const MatmulOp first = *ops_of<MatmulOp>(program).front();
    append(program, MatmulOp{.in = first.in, .projections = std::vector(kMaxProjections + 1, first.projections[0])});
    std::string cause;
    try {
        check_sizes(program);
    } catch (const std::runtime_error& error) {
        cause = error.what();
    }
    CHECK(cause.ends_with("is 5, which is more than 4"));
}

TEST_CASE("a sampled token feeds the next step unseen", "[device]") {
    for (const Layers layers : hybrids()) {
        CAPTURE(static_cast<int>(layers));
        Random random(2);
        const auto backend = start_by_default(RandomProgram(2, false, layers).program, 2);
        if (!backend->traits().queues_steps) continue;
        Reader reader{0, random_tokens(random), 9};
        const SequenceStep prompt = reader.plan(9, true);
        backend->launch({{}, {&prompt, 1}});
        Reader ahead{0, reader.tokens, 9, 9, 0};
        SequenceStep step = ahead.plan(1, false);
        step.tokens = step.tokens.first(9);
        step.feed_from = 0;
        backend->launch({{}, {&step, 1}});
        SequenceResult first;
        SequenceResult fed;
        backend->finish({&first, 1});
        backend->finish({&fed, 1});
        reader.commit(prompt, first);
        reader.tokens[9] = reader.choices.back().token;
        CHECK((run_alone(*backend, reader.plan(1, false)).choices == fed.choices));
    }
}

TEST_CASE("a sequence resumes from a copied page, and from buffers that were downloaded", "[device]") {
    std::vector resumptions{std::tuple(Layers::kHybrid, KvType::kQ8, 20)};
    for (const Layers layers : hybrids()) {
        resumptions.emplace_back(layers, KvType::kF16, 20);
        resumptions.emplace_back(layers, KvType::kQ8, 21);  // between two values that the CPU keeps side by side
    }
    if (!gpu_device()) resumptions.emplace_back(Layers::kHybrid, KvType::kQ16, 21);
    for (const auto& [layers, kv_type, cut] : resumptions) {
        CAPTURE(static_cast<int>(layers), static_cast<int>(kv_type), cut);
        Random random(3);
        const auto backend = start_by_default(RandomProgram(4, false, layers, kv_type).program, 2);
        // Nothing of a page's last tenant comes out with it.
        const std::vector stale(backend->traits().sizes.page, std::byte{0xFF});
        backend->upload(Pool::kPage, 0, stale);
        CHECK((bytes_of(*backend, Pool::kPage, 0, kPageTokens) == stale));
        const auto part = bytes_of(*backend, Pool::kPage, 0, cut);
        CHECK(std::cmp_equal(std::ranges::count(part, std::byte{0}), part.size() / kPageTokens * (kPageTokens - cut)));

        Reader first{0, random_tokens(random)};
        first.advance(*backend, cut);
        const auto state = bytes_of(*backend, Pool::kState, 0);
        const auto page = bytes_of(*backend, Pool::kPage, 0, cut);
        first.advance(*backend, 30);
        CHECK((bytes_of(*backend, Pool::kPage, 0, cut) == page));
        const std::vector<TokenChoice> expected(first.choices.begin() + cut, first.choices.end());

        backend->upload(Pool::kState, 5, state);
        backend->upload(Pool::kPage, kPages, page);
        Reader restored{.id = 1, .tokens = first.tokens, .position = cut, .state = 5};
        CHECK((run_alone(*backend, restored.plan(30, true)).choices == expected));

        Reader branch{.id = 2, .tokens = first.tokens, .position = cut, .state = 5};
        const PageCopy copy{0, 2 * kPages};
        CHECK((run_alone(*backend, branch.plan(30, true), {&copy, 1}).choices == expected));
    }
}

TEST_CASE("NaN fails its own sequence, and leaves no trace in the buffers that it used", "[device]") {
    for (const auto& [layers, quantized, kv_type] : cases(2, 2, 1)) {
        CAPTURE(static_cast<int>(layers), quantized, static_cast<int>(kv_type));
        Random random(4);
        const auto backend = start_by_default(RandomProgram(0, quantized == 1, layers, kv_type).program, 2);
        Reader clean{0, random_tokens(random)};
        clean.advance(*backend, 10);

        backend->upload(Pool::kState, 1, std::vector(backend->traits().sizes.state, std::byte{0xFF}));
        Reader poisoned{.id = 1, .tokens = clean.tokens, .state = 1};
        Reader neighbour{2, clean.tokens};
        std::vector<SequenceStep> steps{poisoned.plan(40, true), neighbour.plan(10, true)};
        steps[0].outputs = 0;
        std::vector<SequenceResult> results(2);
        backend->run({{}, steps}, results);
        CHECK(results[0].failed);
        CHECK((!results[1].failed && results[1].choices == clean.choices));

        Reader heir{1, clean.tokens};
        heir.advance(*backend, 10);
        CHECK((heir.choices == clean.choices));
    }
}

TEST_CASE("NaN in the row of a rejected draft does no harm", "[device]") {
    SamplingParams never_zero = kScoring;  // or the draft might be accepted
    never_zero.logit_bias = {{0, -100.0F}};
    for (const auto& [layers, quantized, kv_type] : cases(1, 1, 1)) {
        CAPTURE(static_cast<int>(layers), static_cast<int>(kv_type));
        Program program = RandomProgram(0, false, layers, kv_type).program;
        Matrix& embedding = program.matrices.front();
        std::vector<float> values = values_of(embedding);
        std::fill_n(values.begin(), embedding.cols, NAN);  // token 0
        embedding = matrix_of(WeightType::kF32, embedding.rows, embedding.cols, values);
        const auto backend = start_by_default(program, 2);

        Random random(4);
        Reader plain{.id = 0, .tokens = random_tokens(random), .prompt_length = 10, .sampling = &never_zero};
        Reader drafting{.id = 1, .tokens = plain.tokens, .prompt_length = 10, .sampling = &never_zero};
        for (Reader* reader : {&plain, &drafting}) reader->advance(*backend, 9);
        for (int next = 10; next < 13; ++next) {
            plain.advance(*backend, 1, false);
            std::fill_n(drafting.tokens.begin() + next, 3, 0);
            drafting.advance(*backend, 4, false);
            REQUIRE((drafting.choices == plain.choices));
            plain.tokens[next] = drafting.tokens[next] = plain.choices.back().token;
        }
    }
}

}  // namespace reprise::test
