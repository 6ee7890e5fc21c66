#include "server/turns.h"

#include <catch2/catch_test_macros.hpp>
#include <future>
#include <stdexcept>

namespace reprise {
namespace {

using namespace std::chrono_literals;

TEST_CASE("Work past the limit waits for a turn, or gives up") {
    Turns turns(2);
    std::future<bool> patient;
    const auto with_both_taken = [&] {
        CHECK_FALSE(turns.take(1ms, [] { FAIL("a third turn was given"); }));
        patient = std::async(std::launch::async, [&] { return turns.take(1h, [] {}); });
    };
    CHECK(turns.take(0ms, [&] { CHECK(turns.take(0ms, with_both_taken)); }));
    CHECK(patient.get());
}

TEST_CASE("Work that throws gives its turn back") {
    Turns turns(1);
    CHECK_THROWS(turns.take(0ms, [] { throw std::runtime_error("refused"); }));
    CHECK(turns.take(0ms, [] {}));
}

}  // namespace
}  // namespace reprise
