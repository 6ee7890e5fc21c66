// The promise of the same answer, on whole models with the released head sizes.
#include <cstring>

#include "backends/gpu/gpu_backend.h"
#include "tests/backends/noting_device.h"
#include "tests/backends/reader.h"
#include "tests/gpu_check/standin.h"

namespace reprise::test {
namespace {

// Lengths of text. Attention's first segment ends at 256.
constexpr int kPastAPage = 68;
constexpr int kPastASegment = 280;

// What a backend made of one text.
struct Reading {
    std::vector<TokenChoice> choices;
    std::vector<float> hidden;
    std::vector<int> step_rows;  // for each token, of the whole step that had it
    std::vector<std::byte> state;
};

// `cut()` gives the rows of a sequence in a step. The text's place among its neighbours is random.
Reading read_text(Backend& backend, const std::vector<Token>& text, int length, int neighbours, Random& random,
                  const auto& cut) {
    std::vector<Reader> readers{{0, text}};
    for (BufferId id = 1; id <= neighbours; ++id) readers.push_back({id, random_tokens(random)});
    Reading reading;
    while (readers[0].position < length) {
        std::vector<Reader*> running;
        for (Reader& reader : readers) {
            if (reader.id == 0 || pick(random, 0, 2) == 0) running.push_back(&reader);
        }
        std::ranges::shuffle(running, random);
        std::vector<SequenceStep> steps;
        int all_rows = 0;
        for (Reader* reader : running) {
            const int rows = reader->id == 0 ? std::min(cut(), length - reader->position) : cut();
            const bool save = reader->id != 0 || reader->position + rows == length ||
                              reader->pending + rows > kRecords || pick(random, 0, 2) == 0;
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
    const size_t width = whole.hidden.size() / whole.choices.size();
    for (size_t position = 0; position < whole.choices.size(); ++position) {
        const bool same =
            std::memcmp(&cut.hidden[position * width], &whole.hidden[position * width], sizeof(float) * width) == 0 &&
            cut.choices[position] == whole.choices[position];
        CAPTURE(position, cut.step_rows[position]);
        CHECK(same);
        if (!same) return;
    }
    CHECK(cut.state == whole.state);
}

void check_same_answer(const Standin& standin, WeightType type, bool exact, int length = kPastAPage) {
    CAPTURE(standin.name, info_of(type).name, length);
    Random random(standin.name.size() + length + static_cast<int>(type));
    const Program program = make_standin(standin.config, type);
    const auto device = std::make_shared<NotingDevice>();
    const auto backend = with_pools(make_gpu_backend(program, device, {.exact = exact, .int8 = standin.int8}));
    const std::vector<Token> text = random_tokens(random);
    // Steps as long as these leave attention whole, where short ones split it.
    const Reading whole = read_text(*backend, text, length, 0, random, [] { return kPastASegment / 2; });
    // Every size of bucket is about as likely.
    const auto cut = [&] { return pick(random, 1, 1 << pick(random, 0, 5)); };
    check_same_bits(read_text(*backend, text, length, 2, random, cut), whole);

    const bool on_units = !exact && device->matrix_units() != nullptr;
    CHECK(device->multiplied_on_matrix_units() == on_units);
    CHECK(device->attended_on_matrix_units() == (on_units && program.sizes.page > 0));
    CHECK(backend->traits().arithmetic.ends_with(" int8") == standin.int8);
    CHECK(device->used_portable_kernels() == !on_units);
}

std::vector<Standin> standins_that_route() {
    std::vector<Standin> standins = tiny_standins();
    for (Standin& standin : standins) {
        if (standin.config.experts.count > 0) standin.config.experts = {8, 2, 256};  // so that there is a choice
    }
    return standins;
}

Standin one_layer_of_qwen3(int ffn_width) {
    const std::vector<Standin> standins = tiny_standins();
    Standin standin = *std::ranges::find(standins, "tiny Qwen3", &Standin::name);
    standin.config.layers = 1;
    standin.config.layer_kinds.resize(1);
    standin.config.ffn_width = ffn_width;
    standin.name += ", one layer with a feed-forward of " + std::to_string(ffn_width);
    return standin;
}

}  // namespace

TEST_CASE("by default, a text has the same bits in random steps and among random neighbours", "[.gpu]") {
    for (const Standin& standin : standins_that_route()) {
        for (const WeightType type : {WeightType::kBF16, standin.type}) check_same_answer(standin, type, false);
    }
    check_same_answer(one_layer_of_qwen3(4096), WeightType::kQ4_K, false);  // CUDA sums such rows in segments
    check_same_answer(one_layer_of_qwen3(256), WeightType::kQ4_K, false, kPastASegment);
}

TEST_CASE("with int8, a text has the same bits in random steps and among random neighbours", "[.gpu]") {
    std::vector<Standin> standins = standins_that_route();
    // The emulator is slow. One has experts, and the other products of floats beside quantised ones.
    std::erase_if(standins, [](const Standin& standin) {
        return is_emulated() && standin.name != "tiny Qwen3.5 MoE" && standin.name != "tiny RWKV-7";
    });
    standins.push_back(one_layer_of_qwen3(4096));
    standins = int8_twins(standins, gpu_device()->matrix_units());
    if (standins.empty()) SKIP("the device has no int8 matrix units");
    for (const Standin& standin : standins) check_same_answer(standin, standin.type, false);
}

TEST_CASE("with --exact, a text has the same bits in random steps and among random neighbours", "[.gpu]") {
    for (const Standin& standin : standins_that_route()) {
        // The emulator is slow, so it gets the two models that have nearly every kernel between them.
        if (is_emulated() && standin.name != "tiny Qwen3.5 MoE" && standin.name != "tiny RWKV-7") continue;
        check_same_answer(standin, standin.type, true);
        if (!is_emulated()) check_same_answer(standin, WeightType::kBF16, true);
    }
    check_same_answer(one_layer_of_qwen3(256), WeightType::kBF16, true, is_emulated() ? kPastAPage : kPastASegment);
}

}  // namespace reprise::test
