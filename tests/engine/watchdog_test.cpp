// How steps are cut up for drivers that reset a GPU whose work takes too long.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "backends/gpu/gpu_backend.h"
#include "tests/backends/reader.h"
#include "tests/gpu_check/paper_device.h"
#include "tests/gpu_check/standin.h"

namespace reprise::test {
namespace {

const gpu::DeviceInfo kSmallIntel{.type = gpu::DeviceType::kIntegrated, .lanes = 8, .watchdog_seconds = 2};
const gpu::DeviceInfo kLargeRadeon{.multiprocessors = 96, .watchdog_seconds = 2};

const Program& small_qwen() {
    static const Program program = [] {
        const std::vector<Standin> all = released_standins();
        ModelConfig config = std::ranges::find(all, "Qwen3.5 0.8B", &Standin::name)->config;
        config.vocab = 1024;
        return without_contents(make_standin(config, WeightType::kQ4_0));
    }();
    return program;
}

// A step's submissions.
class PaperSteps {
public:
    explicit PaperSteps(const gpu::DeviceInfo& info)
        : device_(std::make_shared<PaperDevice>(info)),
          backend_(with_pools(make_gpu_backend(small_qwen(), device_, {}))) {}

    std::vector<std::vector<gpu::Launch>> operator()(int position, int rows) {
        const std::vector<Token> tokens(position + rows);
        const std::vector<BufferId> pages(tokens.size() / kPageTokens + 1);
        run_alone(*backend_, {.tokens = tokens,
                              .position = position,
                              .rows = rows,
                              .pages = pages,
                              .outputs = 1,
                              .sampling = &kScoring});
        return std::exchange(device_->submissions, {});
    }

private:
    std::shared_ptr<PaperDevice> device_;
    std::unique_ptr<Backend> backend_;
};

}  // namespace

TEST_CASE("On a slow GPU no submission lasts a second, from the first step and at any depth") {
    // By hand: 0.5 billion weights, and 6 layers of attention with 8 heads of 256. A UHD 630 does about 50 billion
    // multiply-adds a second.
    constexpr double kWeights = 0.5e9;
    constexpr double kAttentionWork = 2 * 8 * 256;
    constexpr double kRate = 50e9;
    PaperSteps steps(kSmallIntel);
    for (const auto& [position, rows] : {std::pair(0, 256), std::pair(30000, 100), std::pair(250000, 32)}) {
        CAPTURE(position, rows);
        const auto submissions = steps(position, rows);
        double all_bytes = 0;
        for (const auto& launches : submissions) {
            for (const gpu::Launch& launch : launches) all_bytes += static_cast<double>(launch.bytes);
        }
        double total = 0;
        for (const auto& launches : submissions) {
            double work = 0;
            for (const gpu::Launch& launch : launches) {
                work += kWeights * static_cast<double>(launch.bytes) / all_bytes;
                if (launch.kernel == "attend") work += kAttentionWork * position;
            }
            CHECK(rows * work / kRate < 1);
            total += rows * work / kRate;
        }
        CHECK(total > kSmallIntel.watchdog_seconds);
    }
    CHECK(steps(250000, 1).size() > 1);
}

TEST_CASE("Short steps stay one submission, as all do where there is no watchdog") {
    PaperSteps radeon(kLargeRadeon);
    CHECK(radeon(100, 1).size() == 1);
    CHECK(radeon(250000, 1).size() == 1);
    CHECK(radeon(250000, 64).size() > 1);
    CHECK(radeon(100, 64).size() == 1);
    CHECK(PaperSteps({.multiprocessors = 1})(250000, 256).size() == 1);
}

}  // namespace reprise::test
