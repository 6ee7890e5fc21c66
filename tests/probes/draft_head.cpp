// Reads cases from standard input, and prints for each how many of the draft head's tokens equal the expected ones.
// A case is: the prompt's length, the number of its tokens to replay, the number of drafts, the prompt, the drafts.
#include <iostream>
#include <numeric>

#include "engine/load.h"

int main(int /*argc*/, char** argv) {
    using namespace reprise;
    const ModelFile file = open_model_file(argv[1]);
    const std::unique_ptr<Backend> backend = load_model(file, {.backend = argv[2], .exact = true}).backend;
    std::vector<BufferId> ids(64);
    std::iota(ids.begin(), ids.end(), 0);
    for (const Pool pool : {Pool::kState, Pool::kRecord, Pool::kPage}) backend->reserve(pool, 64);
    const SamplingParams greedy{.temperature = 0};

    for (int length = 0, replayed = 0, drafts = 0; std::cin >> length >> replayed >> drafts;) {
        std::vector<Token> prompt(length);
        for (Token& token : prompt) std::cin >> token;
        // Masks make the trunk choose the expected tokens, so a draft is accepted exactly if it is the expected one.
        std::vector<std::vector<uint32_t>> bits(drafts, std::vector<uint32_t>(file.config.vocab / 32 + 1));
        std::vector<const uint32_t*> masks;
        for (std::vector<uint32_t>& mask : bits) {
            Token token = 0;
            std::cin >> token;
            mask[token / 32] = 1U << token % 32;
            masks.push_back(mask.data());
        }
        masks.push_back(nullptr);

        const StateSave save{length - 1 - replayed, 0};
        const std::span<const BufferId> log = std::span(ids).first(replayed);
        const SequenceStep read{.tokens = prompt,
                                .prompt_length = length,
                                .rows = length - 1,
                                .records = log,
                                .saves = {&save, 1},
                                .pages = ids};
        const SequenceStep draft{.tokens = prompt,
                                 .prompt_length = length,
                                 .position = length - 1,
                                 .rows = 1 + drafts,
                                 .head_drafts = drafts,
                                 .state = 0,
                                 .replay = log,
                                 .pages = ids,
                                 .outputs = 1 + drafts,
                                 .sampling = &greedy,
                                 .masks = masks};
        SequenceResult result;
        backend->run({{}, {&read, 1}}, {&result, 1});
        backend->run({{}, {&draft, 1}}, {&result, 1});
        std::cout << result.choices.size() - 1 << '\n';
    }
}
