// Matrix units multiply the values of masked positions by zero, which does not silence a NaN or an infinity.
#include <cmath>

#include "backends/gpu/gpu_backend.h"
#include "tests/backends/noting_device.h"
#include "tests/backends/reader.h"

namespace reprise::test {
namespace {

// Tokens whose values a page cannot hold, in the second of two heads. Their queries and keys are like any other.
constexpr std::array kBadValues{NAN, -INFINITY, 66000.0F};
constexpr Token kFirstSoundToken = kBadValues.size();

Program attention_with_bad_values(Random& random, int size, KvType kv_type) {
    const int width = 2 * size;
    const std::vector<float> keys = random_floats(random, kVocab * width, 0, 0.5F);
    std::vector<float> values = random_floats(random, kVocab * width, 0, 1);
    for (Token token = 0; token < kFirstSoundToken; ++token)
        std::fill_n(&values[token * width + size], size, kBadValues[token]);
    Program program{.matrices = {matrix_of(WeightType::kF32, kVocab, width, keys),
                                 matrix_of(WeightType::kF32, kVocab, width, values)},
                    .value_widths = {width, width, width},
                    .ops = {EmbedOp{0, 0}, EmbedOp{1, 1}}};
    program.hidden = 2;
    const AttentionShape shape{2, 2, size, {1, 0.01F}, RopePairs::kHalves, kv_type};
    const PageSlice slice = add_page_slice(program, shape);
    append(program, StoreKvOp{0, 1, {}, shape, slice});
    append(program, AttendOp{.queries = 0, .shape = shape, .slice = slice, .out = program.hidden});
    return program;
}

// The step starts at `position`, and has a token, a right draft, a bad one, and one more.
void check_bad_drafts(int size, KvType kv_type, int position) {
    CAPTURE(size, static_cast<int>(kv_type), position);
    Random random(size);
    const auto device = std::make_shared<NotingDevice>();
    const auto backend = with_pools(make_gpu_backend(attention_with_bad_values(random, size, kv_type), device, {}));
    Reader reader{0, random_tokens(random), position + 1};
    for (Token& token : reader.tokens) token = std::max(token, kFirstSoundToken);
    reader.read_to(*backend, position);

    // Masks choose the tokens, and so which drafts are accepted.
    const auto run = [&](const std::vector<Token>& drafts, const std::vector<Token>& chosen) {
        std::ranges::copy(drafts, &reader.tokens[position + 1]);
        std::vector<std::array<uint32_t, kVocab / 32 + 1>> bits(chosen.size());
        std::vector<const uint32_t*> masks;
        for (size_t i = 0; i < chosen.size(); ++i) {
            bits[i][chosen[i] / 32] = 1U << chosen[i] % 32;
            masks.push_back(bits[i].data());
        }
        reader.saves.clear();
        SequenceStep step = reader.plan(static_cast<int>(chosen.size()), true);
        step.masks = masks;
        step.hidden_rows = step.rows;
        return run_alone(*backend, step);
    };
    constexpr Token kSound = 40;
    const SequenceResult clean = run({kSound}, {kSound, kSound});
    REQUIRE((!clean.failed && clean.choices.size() == 2));
    for (Token bad = 0; bad < kFirstSoundToken; ++bad) {
        CAPTURE(kBadValues[bad]);
        const SequenceResult rejected = run({kSound, bad, kSound}, {kSound, kSound, kSound, kSound});
        CHECK((!rejected.failed && rejected.choices == clean.choices));
        CHECK(std::ranges::equal(std::span(rejected.hidden).first(clean.hidden.size()), clean.hidden));

        CHECK(run({kSound, bad}, {kSound, bad, kSound}).failed);

        // What it left in the page does no harm either.
        const SequenceResult after = run({kSound}, {kSound, kSound});
        CHECK((!after.failed && after.hidden == clean.hidden));
    }
    CHECK((device->attended_on_matrix_units() && !device->used_portable_kernels()));
}

}  // namespace

TEST_CASE("on matrix units a NaN or an overflow in a draft's values fails its own row and no earlier one",
          "[units][.gpu]") {
    if (gpu_device()->matrix_units() == nullptr) SKIP("the device has no matrix units");
    for (const KvType kv_type : {KvType::kF16, KvType::kQ8}) {
        for (const int size : {64, 128, 256}) check_bad_drafts(size, kv_type, 9);
        check_bad_drafts(64, kv_type, 254);  // the bad row is the first of attention's second segment
    }
}

}  // namespace reprise::test
