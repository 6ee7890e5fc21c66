// What a GPU does to make rounds of drafts quick.
#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/trimmed_head.h"
#include "backends/gpu/recordings.h"
#include "tests/backends/reader.h"
#include "tests/backends/wrapped_device.h"
#include "tests/gpu_check/paper_device.h"

namespace reprise::test {
namespace {

constexpr int kLargeVocab = 128'050;
constexpr int kDraftWidth = 64;

// Its next token depends only on the last, so its draft head is never wrong unless its logits are.
Program echo_program(int vocab, WeightType type) {
    constexpr int kDistinctRows = 997;
    Random random(1);
    const Matrix rows = matrix_of(type, kDistinctRows, kDraftWidth,
                                  random_floats(random, size_t{kDistinctRows} * kDraftWidth, 0, 0.4F));
    const size_t size = row_bytes(type, kDraftWidth);
    const auto repeated = [&](int stride) {
        return Matrix{"test", type, vocab, kDraftWidth, [=](int first, std::span<std::byte> out) {
                          for (size_t i = 0; i < out.size() / size; ++i) {
                              const size_t row = (first + i + 1) * stride % kDistinctRows;
                              rows.read_rows(static_cast<int>(row), out.subspan(i * size, size));
                          }
                      }};
    };
    Program program{.matrices = {repeated(1), repeated(5)},
                    .value_widths = {kDraftWidth, kDraftWidth},
                    .ops = {EmbedOp{0, 0}},
                    .head = 1};
    append(program, ShiftOp{0, 1});
    program.draft = DraftHead{{EmbedOp{0, 1}}, 1, ops_of<ShiftOp>(program).back()->slice};
    return program;
}

// Has the draft head guess the tokens after the reader's last. Returns how many were right.
int run_round(Backend& backend, Reader& reader, int drafts) {
    SequenceStep step = reader.plan(1 + drafts, false);
    step.head_drafts = drafts;
    const SequenceResult result = run_alone(backend, step);
    reader.commit(step, result);
    for (const TokenChoice& choice : result.choices) reader.tokens.push_back(choice.token);
    return static_cast<int>(result.choices.size()) - 1;
}

// It has read all of the prompt but its last token.
Reader after_prompt(Backend& backend, BufferId id, std::vector<Token> prompt, const SamplingParams& sampling) {
    const int length = static_cast<int>(prompt.size());
    Reader reader{.id = id, .tokens = std::move(prompt), .prompt_length = length, .sampling = &sampling};
    SequenceStep step = reader.plan(length - 1, true);
    step.outputs = 0;
    reader.commit(step, run_alone(backend, step));
    reader.position = length - 1;
    return reader;
}

SamplingParams only_from(const std::vector<Token>& tokens) {
    SamplingParams sampling{.seed = 3};
    for (const Token token : tokens) sampling.logit_bias.emplace_back(token, 40.0F);
    return sampling;
}

// Gives a program a draft head with attention, whose guesses depend on its carry and positions.
Program with_draft_head(Program program, KvType kv_type) {
    Random random(2);
    const int width = program.value_widths[program.hidden];
    const auto value = [&](int size) {
        program.value_widths.push_back(size);
        return static_cast<ValueId>(program.value_widths.size() - 1);
    };
    const auto product = [&](ValueId in, ValueId out, bool accumulate) {
        const int rows = program.value_widths[out];
        const int cols = program.value_widths[in];
        const std::vector<float> weights = random_floats(random, program.width(out) * cols, 0, 1 / std::sqrt(cols));
        program.matrices.push_back(matrix_of(WeightType::kF16, rows, cols, weights));
        return MatmulOp{in, {}, {{static_cast<MatrixId>(program.matrices.size() - 1), {}, out}}, accumulate};
    };
    const EmbedOp embed = std::get<EmbedOp>(program.ops.front());
    const ValueId hidden = value(width);
    const ValueId keys = value(kDraftWidth);
    const ValueId mixed = value(kDraftWidth);
    const AttentionShape shape{1, 1, kDraftWidth, {1, 0.3F}, RopePairs::kHalves, kv_type};
    const PageSlice slice = add_page_slice(program, shape);
    const std::vector<Op> store{product(hidden, keys, false), StoreKvOp{keys, keys, {}, shape, slice}};
    append(program, ShiftOp{program.hidden, hidden});
    for (const Op& op : store) append(program, op);
    program.draft = DraftHead{store, hidden, ops_of<ShiftOp>(program).back()->slice};
    append(program, AttendOp{.queries = keys, .shape = shape, .slice = slice, .out = mixed});
    append(program, product(mixed, hidden, true));
    append(program, embed);
    append(program, product(embed.out, hidden, true));
    return program;
}

// Its attention suits matrix units.
Program attending_program(KvType kv_type) {
    Program program = echo_program(kVocab, WeightType::kF16);
    program.draft.reset();
    const AttentionShape shape{1, 1, kDraftWidth, {1, 0.1F}, RopePairs::kHalves, kv_type};
    const PageSlice slice = add_page_slice(program, shape);
    program.value_widths.insert(program.value_widths.end(), {kDraftWidth, kDraftWidth});
    append(program, StoreKvOp{1, 0, {}, shape, slice});
    append(program, AttendOp{.queries = 0, .shape = shape, .slice = slice, .out = 2});
    append(program, NormOp{2, {std::vector(kDraftWidth, 1.0F), 1e-6F}, 3});
    program.hidden = 3;
    return program;
}

using Rounds = std::vector<std::vector<TokenChoice>>;

// Runs a round for each of `depths`, in which the readers draft that many tokens, one more, and so on, modulo 5.
// Each round saves the state after the first row of the one before. It is launched behind that if `ahead` is set.
Rounds run_rounds(Backend& backend, std::vector<Reader> readers, std::span<const int> depths, bool ahead) {
    const size_t count = readers.size();
    std::vector<std::vector<BufferId>> logs(count);  // as if every draft of an unfinished round were accepted
    std::vector<int> saved(count);
    std::vector<int> firsts(count);
    std::vector<int> unfinished_rows(count);
    for (size_t i = 0; i < count; ++i) saved[i] = firsts[i] = readers[i].position;
    Rounds rounds;
    const auto finish = [&](std::span<const int> rows, std::span<const int> later_rows) {
        std::vector<SequenceResult> results(count);
        backend.finish(results);
        for (size_t i = 0; i < count; ++i) {
            REQUIRE(!results[i].failed);
            const int kept = static_cast<int>(rounds.emplace_back(results[i].choices).size());
            for (const TokenChoice& choice : rounds.back()) readers[i].tokens.push_back(choice.token);
            readers[i].position += kept;
            const auto end = logs[i].end() - later_rows[i];
            logs[i].erase(end - (rows[i] - kept), end);
        }
    };
    const std::vector<int> none(count);
    for (size_t round = 0; round < depths.size(); ++round) {
        const bool fed = ahead && round > 0;
        std::vector<SequenceStep> steps;
        std::vector<StateSave> saves(count);
        std::vector<int> rows;
        for (size_t i = 0; i < count; ++i) {
            Reader& reader = readers[i];
            rows.push_back(1 + static_cast<int>(depths[round] + i) % 5);
            SequenceStep& step = steps.emplace_back(reader.plan(rows[i], false));
            step.head_drafts = rows[i] - 1;
            step.feed_from = fed ? static_cast<int>(i) : -1;
            step.position += unfinished_rows[i];
            saves[i] = {fed ? reader.position + 1 : firsts[i] + (round > 0 ? 1 : 0), reader.id};
            step.saves = {&saves[i], 1};
            logs[i].resize(logs[i].size() + rows[i]);
            std::iota(logs[i].end() - rows[i], logs[i].end(), reader.id * kRecords + 5 * (round % 4));
            step.replay = std::span(logs[i]).first(logs[i].size() - rows[i]);
            step.records = std::span(logs[i]).last(rows[i]);
            firsts[i] = reader.position;
        }
        backend.launch({{}, steps});
        for (size_t i = 0; i < count; ++i) {
            logs[i].erase(logs[i].begin(), logs[i].begin() + (saves[i].position - saved[i]));
            saved[i] = saves[i].position;
        }
        if (fed) finish(unfinished_rows, rows);
        if (ahead) unfinished_rows = rows;
        if (!ahead || round + 1 == depths.size()) finish(rows, none);
    }
    return rounds;
}

struct CountingDevice final : WrappedDevice {
    void replay(std::span<const gpu::Recording* const> recordings) override {
        last_recordings = recordings.size();
        WrappedDevice::replay(recordings);
    }

    size_t last_recordings = 0;
};

}  // namespace

TEST_CASE("a trimmed head drafts common, added and earlier tokens with the check's noise", "[.gpu]") {
    const std::vector<Token> earlier{gpu::kCommonTokens, 90'001, 90'002, kLargeVocab - gpu::kAddedTokens - 1};
    std::vector<Token> likely{7, gpu::kCommonTokens - 1, kLargeVocab - gpu::kAddedTokens, kLargeVocab - 1};
    likely.insert(likely.end(), earlier.begin(), earlier.end());
    const SamplingParams sampling = only_from(likely);
    for (const WeightType type : {WeightType::kQ8_0, WeightType::kF16}) {
        CAPTURE(info_of(type).name);
        const auto backend = with_pools(make_gpu_backend(echo_program(kLargeVocab, type), gpu_device(), {}));
        Reader reader = after_prompt(*backend, 0, earlier, sampling);
        constexpr int kRounds = 4;
        int right = 0;
        for (int round = 0; round < kRounds; ++round) right += run_round(*backend, reader, 3);
        CHECK(right >= 3 * kRounds - 3);  // rounding to 4 bits may turn a close draw
        CHECK(std::set(reader.tokens.begin() + 4, reader.tokens.end()).size() >= 5);
    }
}

TEST_CASE("drafts take the whole head only while tokens keep coming that the trimmed one lacks", "[.gpu]") {
    const auto backend = with_pools(make_gpu_backend(echo_program(kLargeVocab, WeightType::kQ4_0), gpu_device(), {}));
    const SamplingParams sampling = only_from({100'000});
    const auto drafts_unseen_token = [&](int foreign, int common) {
        std::vector<Token> prompt(foreign + common, 5);
        std::iota(prompt.begin(), prompt.begin() + foreign, 70'000);
        Reader reader = after_prompt(*backend, 0, prompt, sampling);
        return run_round(*backend, reader, 1) == 1;
    };
    CHECK(!drafts_unseen_token(8, 0));
    CHECK(drafts_unseen_token(9, 0));
    CHECK(!drafts_unseen_token(30, 128));
}

TEST_CASE("a trimmed head is counted in a GPU's memory") {
    const auto bytes = [](int vocab, bool drafts) {
        Program program = echo_program(vocab, WeightType::kQ8_0);
        if (!drafts) program.draft.reset();
        return gpu_backend_bytes(program, {});
    };
    CHECK(bytes(kLargeVocab, true) - bytes(kLargeVocab, false) >= 64'000 * row_bytes(WeightType::kQ4_0, kDraftWidth));
    CHECK(bytes(kVocab, true) == bytes(kVocab, false));
}

TEST_CASE("a round that keeps coming becomes one recording, with the same answers", "[.gpu]") {
    const auto device = std::make_shared<CountingDevice>();
    const auto backend = with_pools(make_gpu_backend(echo_program(kVocab, WeightType::kF32), device, {}));
    std::vector<std::vector<TokenChoice>> replies;
    for (const int drafts : {0, 3}) {
        Reader reader = after_prompt(*backend, 0, {1, 2}, kScoring);
        for (int round = 0; round < 2 * gpu::Recordings::kUsesBeforeJoining + 2; ++round) {
            CHECK(run_round(*backend, reader, drafts) == drafts);
            CHECK((device->last_recordings == 1) == (round >= 2 * gpu::Recordings::kUsesBeforeJoining));
        }
        replies.push_back(reader.choices);
    }
    CHECK(std::ranges::equal(replies[0], std::span(replies[1]).first(replies[0].size())));
}

TEST_CASE("rounds that run ahead give the same tokens and accept the same drafts", "[.gpu]") {
    // Each reader starts just before a segment of attention does.
    const std::tuple<Program, KvType, int> cases[] = {{RandomProgram(2, false).program, KvType::kF16, 64},
                                                      {attending_program(KvType::kF16), KvType::kF16, 256},
                                                      {attending_program(KvType::kQ8), KvType::kQ8, 256}};
    constexpr int kDepths[] = {3, 4, 2, 4, 0, 3, 4, 1};
    const SamplingParams penalized{.temperature = 3,
                                   .repetition_penalty = 1.5F,
                                   .presence_penalty = 1,
                                   .frequency_penalty = 3,
                                   .seed = 1,
                                   .logprobs = true};
    const SamplingParams hot{.temperature = 6, .seed = 2, .logprobs = true};
    for (const auto& [program, kv_type, boundary] : cases) {
        CAPTURE(boundary, static_cast<int>(kv_type));
        const auto backend = with_pools(make_gpu_backend(with_draft_head(program, kv_type), gpu_device(), {}));
        const auto run = [&, boundary = boundary](bool ahead) {
            Random random(3);
            std::vector<Reader> readers;
            for (const SamplingParams* sampling : {&penalized, &hot}) {
                std::vector<Token> prompt = random_tokens(random);
                prompt.resize(boundary - 7);
                readers.push_back(after_prompt(*backend, static_cast<BufferId>(readers.size()), prompt, *sampling));
            }
            return run_rounds(*backend, readers, kDepths, ahead);
        };
        const Rounds expected = run(false);
        CHECK((run(true) == expected));
        std::set<size_t> lengths;
        for (const std::vector<TokenChoice>& round : expected) lengths.insert(round.size());
        CHECK(lengths.size() >= 3);
    }
}

TEST_CASE("few lists are joined, those that have gone stale make way, and slow ones stay in pieces") {
    using gpu::Recordings;
    using gpu::Section;
    PaperDevice device({.watchdog_seconds = 2});
    gpu::SubmitQueue queue(device);
    int lowered = 0;
    Recordings recordings(device, queue, [&](const Section&) {
        ++lowered;
        return std::vector(4, gpu::Launch("copy", {}, 0));
    });
    const auto run = [&](int pass, double seconds = 0) {
        device.submissions.clear();
        recordings.add({Section::kFetch, 0});
        recordings.add({Section::kOps, pass}, seconds);
        queue.wait(recordings.submit());
    };
    const auto gets_joined = [&](int pass) {
        run(pass);
        const int before = lowered;
        for (int i = 0; i < 2 * Recordings::kUsesBeforeJoining; ++i) run(pass);
        return lowered > before;
    };
    run(0);
    run(200);
    const int before = lowered;
    for (int i = 0; i < 2000; ++i) run(i % 100 == 0 ? 200 : 0);
    CHECK(lowered == before + 2);  // the two sections of the frequent list
    int joined = 1;
    for (int pass = 1; pass < 100; ++pass) joined += gets_joined(pass) ? 1 : 0;
    CHECK(std::cmp_equal(joined, Recordings::kMostJoined));
    for (int i = 0; i < 5000; ++i) run(0);
    CHECK(gets_joined(100));
    CHECK(!gets_joined(0));
    run(0, 1);
    CHECK(device.submissions.size() == 4);
}

}  // namespace reprise::test
