#include "server/commands/bench.h"

#include <catch2/catch_test_macros.hpp>
#include <string>

namespace reprise {
namespace {

// Ends after some reads, and notes each under its name.
struct Noting final : Generation {
    Noting(char name, int reads, std::string& notes) : name(name), reads(reads), notes(notes) {}

    GenerationUpdate wait(std::chrono::milliseconds /*timeout*/) override {
        notes += name;
        return --reads > 0 ? GenerationUpdate{} : GenerationUpdate{.finish = FinishReason::kLength};
    }
    void mark_complete() override {}

    char name;
    int reads;
    std::string& notes;
};

TEST_CASE("the benchmark leaves no stream unread while it waits for another") {
    std::string notes;
    std::vector<std::unique_ptr<Generation>> generations;
    generations.push_back(std::make_unique<Noting>('a', 2, notes));
    generations.push_back(std::make_unique<Noting>('b', 4, notes));
    generations.push_back(std::make_unique<Noting>('c', 3, notes));
    read_all(std::move(generations));
    CHECK(notes == "abcabcbcb");
}

}  // namespace
}  // namespace reprise
