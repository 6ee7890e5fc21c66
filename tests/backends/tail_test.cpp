// Rows that yield nothing leave the CPU's trunk early.
#include "backends/cpu/tail.h"

#include <array>
#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "tests/backends/reader.h"

namespace reprise::test {
namespace {

// A random program that ends with its last layer, as a model with no MTP head does.
Program without_carry(unsigned seed, Layers layers) {
    Program program = RandomProgram(seed, seed % 2 == 0, layers).program;
    const ValueId stream = std::get<EmbedOp>(program.ops.front()).out;
    const RmsNorm norm = std::get<NormOp>(program.ops.back()).norm;
    program.ops.resize(program.ops.size() - 3);
    append(program, NormOp{stream, norm, stream});
    program.hidden = stream;
    program.head = 0;
    return program;
}

// Its first value is an embedding, in which token 0 is all `odd`. Its second is the hidden vector.
Program with_odd_token(float odd) {
    constexpr int kWidth = 16;
    Random random(1);
    std::vector<float> table = random_floats(random, size_t{kVocab} * kWidth, 0, 1);
    std::fill_n(table.begin(), kWidth, odd);
    return {.matrices = {matrix_of(WeightType::kF32, kVocab, kWidth, table)},
            .value_widths = {kWidth, kWidth},
            .ops = {EmbedOp{0, 0}},
            .hidden = 1};
}

// Reads a prompt with token 0 in its middle and no output, beside one without that token.
void check_that_the_odd_token_fails(const Program& program) {
    Random random(2);
    Reader odd{0, random_tokens(random)};
    Reader clean{1, odd.tokens};
    odd.tokens[4] = 0;
    std::array steps{odd.plan(10, true), clean.plan(10, true)};
    for (SequenceStep& step : steps) step.outputs = 0;
    std::array<SequenceResult, 2> results;
    with_pools(make_cpu_backend(program, 2))->run({{}, steps}, results);
    CHECK(results[0].failed);
    CHECK(!results[1].failed);
}

}  // namespace

TEST_CASE("the tail begins with the last layer's queries, and leaves its keys and values to every row") {
    const Program program = without_carry(0, Layers::kHybrid);
    const AttendOp& attend = *ops_of<AttendOp>(program).back();
    const cpu::Tail tail(program);
    REQUIRE(tail.every_row.size() == 2);
    CHECK(std::get<MatmulOp>(tail.every_row[0]).projections.size() == 2);
    CHECK(std::holds_alternative<StoreKvOp>(tail.every_row[1]));
    const std::vector<Projection>& first = std::get<MatmulOp>(tail.ops.at(0)).projections;
    CHECK((first.size() == 1 && first[0].out == attend.queries));
    CHECK(tail.first + tail.every_row.size() + tail.ops.size() == program.ops.size() + 1);
    CHECK(tail.inputs == std::vector{program.hidden});
}

TEST_CASE("results and buffers do not depend on which rows yield something") {
    constexpr std::array kRows{70, 1, 9, 23};
    constexpr std::array kOutputs{1, 1, 0, 4};
    constexpr std::array kHiddenRows{0, 0, 3, 2};
    for (const Layers layers : {Layers::kHybrid, Layers::kRwkv, Layers::kExperts, Layers::kStack}) {
        for (const unsigned seed : {0, 1}) {
            CAPTURE(static_cast<int>(layers), seed);
            const Program program = without_carry(seed, layers);
            const auto all = with_pools(make_cpu_backend(program, 2));
            const auto some = with_pools(make_cpu_backend(program, 2));
            Random random(seed);
            std::vector<Reader> readers;
            readers.reserve(kRows.size());
            std::vector<SequenceStep> steps;
            for (const int rows : kRows) {
                readers.push_back({static_cast<BufferId>(readers.size()), random_tokens(random)});
                steps.push_back(readers.back().plan(rows, true));
                steps.back().hidden_rows = rows;
            }
            std::array<SequenceResult, kRows.size()> expected;
            all->run({{}, steps}, expected);
            for (size_t i = 0; i < steps.size(); ++i) {
                steps[i].outputs = kOutputs[i];
                steps[i].hidden_rows = kHiddenRows[i];
            }
            std::array<SequenceResult, kRows.size()> results;
            some->run({{}, steps}, results);

            for (const Reader& reader : readers) {
                const BufferId id = reader.id;
                const size_t floats = kHiddenRows[id] * program.width(program.hidden);
                const auto same = [&](Pool pool, BufferId buffer, int tokens) {
                    return bytes_of(*some, pool, buffer, tokens) == bytes_of(*all, pool, buffer, tokens);
                };
                CHECK(!results[id].failed);
                CHECK(std::ranges::equal(results[id].choices, std::span(expected[id].choices).last(kOutputs[id])));
                CHECK(std::ranges::equal(results[id].hidden, std::span(expected[id].hidden).last(floats)));
                CHECK(same(Pool::kState, id, 0));
                CHECK(same(Pool::kPage, reader.pages[0], std::min(kRows[id], kPageTokens)));
            }
        }
    }
}

TEST_CASE("a row that yields nothing fails its sequence with a NaN that no later row sees") {
    Program program = with_odd_token(NAN);
    append(program, ShiftOp{0, 1});
    append(program, NormOp{1, {std::vector(program.width(1), 1.0F), 1e-6F}, 1});
    check_that_the_odd_token_fails(program);
}

TEST_CASE("a row that yields nothing fails its sequence with a value that is too large for a page") {
    Program program = with_odd_token(1e6F);
    const AttentionShape shape{1, 1, program.value_widths[0], {1, 0.01F}};
    const PageSlice slice = add_page_slice(program, shape);
    append(program, StoreKvOp{0, 0, {}, shape, slice});
    append(program, AttendOp{.queries = 0, .shape = shape, .slice = slice, .out = 1});
    check_that_the_odd_token_fails(program);
}

}  // namespace reprise::test
