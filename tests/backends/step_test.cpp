// The step contract, through the Backend interface alone.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/gpu/gpu_backend.h"
#include "tests/backends/devices.h"
#include "tests/backends/plain_ops.h"
#include "tests/backends/random_program.h"

namespace reprise::test {
namespace {

constexpr int kLength = 600;  // past the first span of attention
constexpr int kPages = kLength / kPageTokens + 1;
constexpr int kRecords = 100;
const SamplingParams kScoring{.seed = 5, .logprobs = true, .top_logprobs = 5};

std::unique_ptr<Backend> start(const Program& program, int threads, bool exact = true) {
    std::unique_ptr<Backend> backend =
        gpu_device() ? make_gpu_backend(program, gpu_device(), {exact, threads}) : make_cpu_backend(program, threads);
    backend->reserve(Pool::kState, 16);
    backend->reserve(Pool::kRecord, 4 * kRecords);
    backend->reserve(Pool::kPage, 4 * kPages);
    return backend;
}

// A CPU's kernels come in a variant for each instruction set.
template <class Body>
void for_each_variant(const Body& body) {
    gpu_device() ? body() : for_each_instruction_set(body);
}

std::vector<Token> random_tokens(Random& random) {
    std::vector<Token> tokens(kLength);
    for (Token& token : tokens) token = pick(random, 1, kVocab - 1);
    return tokens;
}

std::vector<std::byte> bytes_of(const Backend& backend, Pool pool, BufferId id, int tokens = 0) {
    std::vector<std::byte> bytes(backend.traits().sizes.of(pool));
    backend.download(pool, id, tokens, bytes);
    return bytes;
}

SequenceResult run_alone(Backend& backend, const SequenceStep& step, std::span<const PageCopy> copies = {}) {
    SequenceResult result;
    backend.run({copies, {&step, 1}}, {&result, 1});
    return result;
}

// A sequence that owns one state, a run of records and a run of pages.
struct Reader {
    BufferId id;
    std::vector<Token> tokens;
    int prompt_length = kLength;
    int position = 0;
    BufferId state = kNoBuffer;
    std::vector<BufferId> log = std::vector<BufferId>(kRecords);
    std::vector<BufferId> pages = std::vector<BufferId>(kPages);
    size_t pending = 0;
    std::vector<StateSave> saves;
    std::vector<TokenChoice> choices;

    // Logs the rows, or folds everything into the state.
    SequenceStep plan(int rows, bool fold) {
        std::iota(log.begin(), log.end(), id * kRecords);
        std::iota(pages.begin(), pages.end(), id * kPages);
        if (fold) saves.push_back({position + rows, id});
        return {.tokens = tokens,
                .prompt_length = prompt_length,
                .position = position,
                .rows = rows,
                .state = state,
                .replay = std::span(log).first(pending),
                .records = std::span(log).subspan(pending, fold ? 0 : rows),
                .saves = saves,
                .pages = pages,
                .outputs = rows,
                .sampling = &kScoring};
    }

    void commit(const SequenceStep& step, const SequenceResult& result) {
        REQUIRE(!result.failed);
        choices.insert(choices.end(), result.choices.begin(), result.choices.end());
        position += static_cast<int>(result.choices.size());
        pending = step.records.empty() ? 0 : pending + result.choices.size();
        if (step.records.empty()) state = id;
        saves.clear();
    }

    void advance(Backend& backend, int rows, bool fold = true) {
        const SequenceStep step = plan(rows, fold);
        commit(step, run_alone(backend, step));
    }

    void read_to(Backend& backend, int end) {
        while (position < end) advance(backend, std::min(200, end - position));
    }
};

}  // namespace

TEST_CASE("every op agrees with its plain twin", "[device]") {
    for (unsigned seed = 0; seed < 6; ++seed) {
        CAPTURE(seed);
        Random random(seed);
        const Program program = RandomProgram(seed, false).program;
        const std::vector<Token> tokens = random_tokens(random);
        const auto expected = plain_logprobs(program, tokens);
        for_each_variant([&] {
            Reader reader{0, tokens};
            reader.read_to(*start(program, 2), kLength);
            double worst = 0;
            for (int t = 0; t < kLength; ++t) {
                const TokenChoice& choice = reader.choices[t];
                REQUIRE((t + 1 == kLength || choice.token == tokens[t + 1]));
                worst = std::max(worst, std::abs(choice.logprob - expected[t][choice.token]));
                for (const auto [token, logprob] : choice.top)
                    worst = std::max(worst, std::abs(logprob - expected[t][token]));
            }
            CHECK(worst < 1e-3);  // a key or value may round to the other 16-bit neighbour
        });
    }
}

TEST_CASE("results and state bits do not depend on steps, replay, checkpoints, neighbours or threads", "[device]") {
    for_each_variant([] {
        for (unsigned seed = 0; seed < 4; ++seed) {
            CAPTURE(seed);
            Random random(seed);
            const Program program = RandomProgram(seed, seed < 2).program;
            const std::vector<Token> tokens = random_tokens(random);
            const auto straight = start(program, 1);
            Reader alone{0, tokens};
            const int mark = pick(random, 1, kLength - 1);
            alone.read_to(*straight, mark);
            const auto state_at_mark = bytes_of(*straight, Pool::kState, 0);
            alone.read_to(*straight, kLength);

            const auto backend = start(program, 2 + static_cast<int>(seed % 2));
            std::vector<Reader> crowd{{0, random_tokens(random)}, {1, tokens}, {2, tokens}};
            const auto unfinished = [](const Reader& reader) {
                return reader.position < kLength || reader.pending > 0;
            };
            while (std::ranges::any_of(crowd, unfinished)) {
                std::vector<SequenceStep> steps;
                for (Reader& reader : crowd) {
                    const int rows =
                        std::min(kLength - reader.position, pick(random, 0, pick(random, 0, 3) == 0 ? 80 : 3));
                    const bool fold = rows == 0 || reader.pending + rows > kRecords || pick(random, 0, 5) == 0;
                    const int oldest = reader.position - static_cast<int>(reader.pending);
                    if (oldest <= mark && mark <= reader.position + rows) reader.saves.push_back({mark, 8 + reader.id});
                    steps.push_back(reader.plan(rows, fold));
                }
                std::vector<SequenceResult> results(steps.size());
                backend->run({{}, steps}, results);
                for (size_t i = 0; i < crowd.size(); ++i) crowd[i].commit(steps[i], results[i]);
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
    Random random(1);
    const auto backend = start(RandomProgram(1, true).program, 2);
    constexpr int kPrompt = 50;
    constexpr int kEnd = 300;
    Reader plain{0, random_tokens(random), kPrompt};
    Reader drafting{1, plain.tokens, kPrompt};
    plain.read_to(*backend, kPrompt);
    drafting.read_to(*backend, kPrompt);
    for (; plain.position < kEnd; plain.advance(*backend, 1)) plain.tokens[plain.position] = plain.choices.back().token;

    while (drafting.position < kEnd) {
        const int drafts = std::min(pick(random, 0, kMaxDrafts), kEnd - 1 - drafting.position);
        const int right = pick(random, 0, drafts);
        const int before = drafting.position;
        drafting.tokens = plain.tokens;
        Token& wrong = drafting.tokens[before + 1 + right];
        wrong = (wrong + 1) % kVocab;
        if (drafting.pending > 20) drafting.advance(*backend, 0);
        drafting.advance(*backend, 1 + drafts, false);
        REQUIRE(drafting.position == before + 1 + right);
    }
    drafting.advance(*backend, 0);
    CHECK((drafting.choices == plain.choices));
    CHECK((bytes_of(*backend, Pool::kState, 1) == bytes_of(*backend, Pool::kState, 0)));
}

TEST_CASE("a sampled token feeds the next step unseen", "[device]") {
    Random random(2);
    const auto backend = start(RandomProgram(2, false).program, 2);
    Reader reader{0, random_tokens(random), 9};
    reader.advance(*backend, 9);
    SequenceStep step = reader.plan(1, false);
    step.tokens = step.tokens.first(9);
    step.feed_from = 0;
    const SequenceResult fed = run_alone(*backend, step);
    reader.tokens[9] = reader.choices.back().token;
    CHECK((run_alone(*backend, reader.plan(1, false)).choices == fed.choices));
}

TEST_CASE("a sequence resumes from a copied page, and from buffers that were downloaded", "[device]") {
    Random random(3);
    const auto backend = start(RandomProgram(4, false).program, 2);
    Reader first{0, random_tokens(random)};
    first.advance(*backend, 20);
    const auto state = bytes_of(*backend, Pool::kState, 0);
    const auto page = bytes_of(*backend, Pool::kPage, 0, 20);
    first.advance(*backend, 30);
    CHECK((bytes_of(*backend, Pool::kPage, 0, 20) == page));
    const std::vector<TokenChoice> expected(first.choices.begin() + 20, first.choices.end());

    backend->upload(Pool::kState, 5, state);
    backend->upload(Pool::kPage, kPages, page);
    Reader restored{.id = 1, .tokens = first.tokens, .position = 20, .state = 5};
    CHECK((run_alone(*backend, restored.plan(30, true)).choices == expected));

    Reader branch{.id = 2, .tokens = first.tokens, .position = 20, .state = 5};
    const PageCopy copy{0, 2 * kPages};
    CHECK((run_alone(*backend, branch.plan(30, true), {&copy, 1}).choices == expected));
}

TEST_CASE("NaN fails its own sequence, and leaves no trace in the buffers that it used", "[device]") {
    for (const bool quantized : {false, true}) {
        Random random(4);
        const auto backend = start(RandomProgram(0, quantized).program, 2);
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

}  // namespace reprise::test
