// Reads lines of token ids, and writes as raw floats the log-probabilities of the whole vocabulary after each token of
// a line's second half but the last. A second argument sets the KV type. For benchmarks/accuracy.py.
#include <algorithm>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>

#include "engine/load.h"

int main(int argc, char** argv) {
    using namespace reprise;
    constexpr int kRows = 32;
    const ModelFile file = open_model_file(argv[1]);
    const std::unique_ptr<Backend> backend =
        load_model(file, {.kv_type = kv_type_named(argc > 2 ? argv[2] : "auto")}).backend;
    std::vector<BufferId> pages(256);
    std::iota(pages.begin(), pages.end(), 0);
    backend->reserve(Pool::kState, 1);
    backend->reserve(Pool::kPage, static_cast<int>(pages.size()));
    const SamplingParams everything{.logprobs = true, .top_logprobs = file.config.vocab};
    std::vector<float> row(file.config.vocab);

    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream words(line);
        const std::vector<Token> tokens{std::istream_iterator<Token>(words), {}};
        const int length = static_cast<int>(tokens.size());
        for (int position = 0; position < length - 1; position += kRows) {
            const int rows = std::min(kRows, length - 1 - position);
            const StateSave save{position + rows, 0};
            const SequenceStep step{.tokens = tokens,
                                    .prompt_length = length,
                                    .position = position,
                                    .rows = rows,
                                    .state = position == 0 ? kNoBuffer : 0,
                                    .saves = {&save, 1},
                                    .pages = pages,
                                    .outputs = std::clamp(position + rows - length / 2, 0, rows),
                                    .sampling = &everything};
            SequenceResult result;
            backend->run({{}, {&step, 1}}, {&result, 1});
            for (const TokenChoice& choice : result.choices) {
                for (const auto [token, logprob] : choice.top) row[token] = logprob;
                std::cout.write(reinterpret_cast<const char*>(row.data()), std::ssize(row) * 4);
            }
        }
    }
}
