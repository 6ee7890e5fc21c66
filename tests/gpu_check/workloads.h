#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tests/gpu_check/standin.h"

namespace reprise::test {

// Tokens that a round with drafts is made to yield, in turn. Random weights would accept no draft.
inline constexpr int kForcedTokens[] = {3, 3, 2, 3, 3};
inline constexpr double kForcedMean = 2.8;

// A kind of step: streams that generate, and perhaps a piece of a prompt, all at one depth.
struct Workload {
    std::string name;
    int streams = 0;
    int drafts = 0;  // of each stream
    bool from_head = false;
    int prompt_rows = 0;
    int depth = kPageTokens;

    [[nodiscard]] int sequences() const { return streams + (prompt_rows > 0 ? 1 : 0); }
    [[nodiscard]] int rows() const { return streams * (1 + drafts) + prompt_rows; }
};

// Whether `name` has each of the phrases that commas separate in `words`.
bool has_words(std::string_view name, std::string_view words);

// Those that `words` finds in "title: name". Steps have at most `max_rows`, and `scale` divides streams and depths.
std::vector<Workload> workloads_of(const Standin& standin, std::string_view words, int max_rows, int scale = 1);

// The program for the workloads with or without `from_head`.
Program make_standin(const Standin& standin, bool draft_head);

// Takes a workload's steps, with the logs and saves that the engine asks for. Every step is at the same depth.
class WorkloadSteps {
public:
    // Once for each backend.
    static void reserve(Backend& backend, const std::vector<Workload>& workloads);
    static size_t bytes_for(const Workload& workload, const BufferSizes& sizes);

    // Each sequence reads one page of tokens, and gets copies of it as the rest of its context.
    WorkloadSteps(Backend& backend, Workload workload, int vocab);
    // Gives the buffers' memory back.
    void release();

    // Each step is launched before the last has finished, unless its drafts are given. None is fed by the last.
    void run(int steps);

    // The bytes of states and records that the steps so far read and wrote.
    [[nodiscard]] double recurrent_bytes() const { return recurrent_bytes_; }

private:
    static int buffers_each(const Workload& workload, Pool pool, const BufferSizes& sizes);
    [[nodiscard]] std::span<const BufferId> ids(Pool pool, int sequence) const;
    [[nodiscard]] SequenceStep sequence_at(int sequence, int position, int rows) const;
    void fill_contexts();
    void launch();
    void finish(size_t sequences);

    Backend& backend_;
    Workload workload_;
    SamplingParams sampling_{.temperature = 0.7F, .top_k = 20, .top_p = 0.8F};
    std::vector<Token> tokens_;
    std::vector<BufferId> ids_;
    std::vector<int> logged_;  // by stream
    int steps_ = 0;
    double recurrent_bytes_ = 0;
};

}  // namespace reprise::test
