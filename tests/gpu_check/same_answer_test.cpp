// The promise of the same answer, on whole models with the released head sizes.
#include <cstring>

#include "backends/gpu/gpu_backend.h"
#include "tests/backends/devices.h"
#include "tests/backends/reader.h"
#include "tests/gpu_check/standin.h"

namespace reprise::test {
namespace {

constexpr int kTextLength = 68;  // past the end of a page

// What a backend made of one text.
struct Reading {
    std::vector<TokenChoice> choices;
    std::vector<float> hidden;
    std::vector<int> step_rows;  // for each token, of the whole step that had it
    std::vector<std::byte> state;
};

// `cut()` gives the rows of a sequence in a step. The text's place among its neighbours is random.
Reading read_text(Backend& backend, const std::vector<Token>& text, int neighbours, Random& random, const auto& cut) {
    std::vector<Reader> readers{{0, text}};
    for (BufferId id = 1; id <= neighbours; ++id) readers.push_back({id, random_tokens(random)});
    Reading reading;
    while (readers[0].position < kTextLength) {
        std::vector<Reader*> running;
        for (Reader& reader : readers) {
            if (reader.id == 0 || pick(random, 0, 2) == 0) running.push_back(&reader);
        }
        std::ranges::shuffle(running, random);
        std::vector<SequenceStep> steps;
        int all_rows = 0;
        for (Reader* reader : running) {
            const int rows = reader->id == 0 ? std::min(cut(), kTextLength - reader->position) : cut();
            const bool save = reader->id != 0 || reader->position + rows == kTextLength || pick(random, 0, 2) == 0;
            steps.emplace_back(reader->plan(rows, save)).hidden_rows = rows;
            all_rows += rows;
        }
        std::vector<SequenceResult> results(steps.size());
        backend.run({{}, steps}, results);
        for (size_t i = 0; i < steps.size(); ++i) {
            running[i]->commit(steps[i], results[i]);
            if (running[i]->id == 0)
                reading.hidden.insert(reading.hidden.end(), results[i].hidden.begin(), results[i].hidden.end());
        }
        reading.step_rows.resize(readers[0].position, all_rows);
    }
    reading.choices = readers[0].choices;
    reading.state = bytes_of(backend, Pool::kState, 0);
    return reading;
}

void check_same_bits(const Reading& cut, const Reading& whole) {
    REQUIRE(cut.hidden.size() == whole.hidden.size());
    const size_t width = whole.hidden.size() / kTextLength;
    for (int position = 0; position < kTextLength; ++position) {
        const bool same =
            std::memcmp(&cut.hidden[position * width], &whole.hidden[position * width], sizeof(float) * width) == 0 &&
            cut.choices[position] == whole.choices[position];
        CAPTURE(position, cut.step_rows[position]);
        CHECK(same);
        if (!same) return;
    }
    CHECK(cut.state == whole.state);
}

void check_same_answer(const GpuOptions& options) {
    unsigned seed = 0;
    for (Standin standin : tiny_standins()) {
        if (standin.config.experts.count > 0) standin.config.experts = {8, 2, 256};  // so that there is a choice
        for (const WeightType type : {WeightType::kBF16, standin.type}) {
            Random random(++seed);
            CAPTURE(standin.name, info_of(type).name, seed);
            const auto backend =
                with_pools(make_gpu_backend(make_standin(standin.config, type), gpu_device(), options));
            const std::vector<Token> text = random_tokens(random);
            const Reading whole = read_text(*backend, text, 0, random, [] { return kTextLength; });
            // Every size of bucket is about as likely.
            const auto cut = [&] { return pick(random, 1, 1 << pick(random, 0, 5)); };
            check_same_bits(read_text(*backend, text, 2, random, cut), whole);
        }
    }
}

}  // namespace

TEST_CASE("by default, a text has the same bits in random steps and among random neighbours", "[.gpu]") {
    check_same_answer({});
}

TEST_CASE("with --exact, a text has the same bits in random steps and among random neighbours", "[.gpu]") {
    check_same_answer({.exact = true});
}

}  // namespace reprise::test
