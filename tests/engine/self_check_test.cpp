#include "engine/self_check/self_check.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <set>

#include "backends/gpu/kernels/sample.h"
#include "platform/bytes.h"
#include "tests/engine/faulty_device.h"
#include "tests/engine/shaped_model.h"

namespace reprise::test {
namespace {

using Catch::Matchers::ContainsSubstring;

// Takes steps as long as a large card's.
class LargeDevice final : public FaultyDevice {
public:
    explicit LargeDevice(LaunchFault fault) : FaultyDevice(std::move(fault)), info_(FaultyDevice::info()) {
        info_.type = gpu::DeviceType::kDiscrete;
        info_.free_memory = 80 * kGiB;
    }

    [[nodiscard]] const gpu::DeviceInfo& info() const override { return info_; }

private:
    gpu::DeviceInfo info_;
};

struct CheckedModel {
    ModelConfig config;
    Program program;
    GpuOptions options{.exact = true};
    Offload offload;
    CheckDepth depth = CheckDepth::kBrief;

    CheckedModel(const std::string& name, WeightType type, KvType kv_type = KvType::kF16)
        : config(config_named(name)), program(shaped_model(config, all_of_type(type), kv_type)) {}

    void check(LaunchFault fault = {}) const {
        self_check(config, program, std::make_shared<FaultyDevice>(std::move(fault)), options, offload, depth);
    }
};

}  // namespace

TEST_CASE("the self-check passes a sound device, and fails one with a broken kernel", "[.gpu]") {
    const std::map<std::string, std::vector<std::string_view>> breaks{{"qwen35", {"delta_rule", "attend"}},
                                                                      {"qwen35moe", {"experts_one", "experts_many"}},
                                                                      {"rwkv7", {"wkv7_64"}},
                                                                      {"rwkv4", {"wkv4"}}};
    std::set<std::string> seen;
    for (const Standin& standin : released_standins()) {
        if (!seen.insert(standin.config.architecture).second) continue;
        const CheckedModel model(standin.name, standin.type);
        CAPTURE(standin.name);
        model.check();
        for (const std::string_view kernel : breaks.at(standin.config.architecture)) {
            CAPTURE(kernel);
            CHECK_THROWS_AS(model.check(skipping(kernel)), std::runtime_error);
        }
    }
}

TEST_CASE("the self-check runs the kernels of types that cannot be quantised to", "[.gpu]") {
    const CheckedModel model("tiny Qwen3.5 MoE", WeightType::kIQ2_XXS);
    model.check();
    for (const std::string_view kernel : {"matmul_one_lowbit", "experts_many_lowbit"}) {
        CHECK_THROWS_AS(model.check(skipping(kernel)), std::runtime_error);
    }
}

TEST_CASE("the self-check runs the kernels of the chosen KV type", "[.gpu]") {
    const CheckedModel model("tiny Qwen3", WeightType::kF16, KvType::kQ8);
    model.check();
    CHECK_THROWS_AS(model.check(skipping("rope_q8")), std::runtime_error);
}

TEST_CASE("the self-check finds a fault that only the MTP head has", "[.gpu]") {
    // Only the head's pass has an embedding and no recurrence.
    const auto fault = [](std::vector<gpu::Launch>& launches) {
        if (std::ranges::count(launches, "remember", &gpu::Launch::kernel) == 0) skipping("embed")(launches);
    };
    CHECK_THROWS_WITH(CheckedModel("tiny Qwen3.5", WeightType::kQ8_0).check(fault), ContainsSubstring("drafted"));
}

TEST_CASE("the self-check finds a fault that only running ahead with drafts has", "[.gpu]") {
    CHECK_THROWS_WITH(CheckedModel("tiny Qwen3.5", WeightType::kQ8_0).check(skipping("feed")),
                      ContainsSubstring("runs ahead"));
}

TEST_CASE("the self-check finds a fault that only drawing a token has", "[.gpu]") {
    // Only the step that draws has 8 rows of logits.
    const LaunchFault fault = editing<gpu::SampleParams>("sample_", 8, [](auto& params) { params.vocab = 16; });
    CHECK_THROWS_WITH(CheckedModel("tiny RWKV-4", WeightType::kQ8_0).check(fault), ContainsSubstring("sampled"));
}

TEST_CASE("the full self-check compares the bits of every width of step", "[.gpu]") {
    CheckedModel model("tiny Qwen3", WeightType::kQ8_0);
    model.depth = CheckDepth::kFull;
    std::set<int> buckets;
    model.check([&](std::vector<gpu::Launch>& launches) {
        if (launches[0].kernel == "embed") buckets.insert(launches[0].groups.x);
    });
    for (int bucket = 1; bucket <= 256; bucket *= 2) CHECK(buckets.contains(bucket));
    CHECK_THROWS_WITH(model.check(other_bits_at(128)), ContainsSubstring("position 200 has other bits"));
}

TEST_CASE("the full self-check fills the longest step that a device takes", "[.gpu]") {
    const CheckedModel model("tiny Qwen3", WeightType::kQ8_0);
    const auto check = [&](const LaunchFault& fault) {
        self_check(model.config, model.program, std::make_shared<LargeDevice>(fault), model.options, {},
                   CheckDepth::kFull);
    };
    check({});
    CHECK_THROWS_WITH(check(other_bits_at(2048)), ContainsSubstring("in a step of 1920 rows"));
}

TEST_CASE("sound matrix units pass the full self-check", "[.gpu]") {
    CheckedModel model("tiny Qwen3.5 MoE", WeightType::kQ4_K);
    model.options.exact = false;
    model.depth = CheckDepth::kFull;
    CHECK_NOTHROW(model.check());
}

TEST_CASE("the full self-check finds a fault in the last third of its text", "[.gpu]") {
    // The second of the two steps that read the text starts at position 256.
    CheckedModel model("tiny Qwen3", WeightType::kQ8_0);
    model.depth = CheckDepth::kFull;
    const auto fault = [](std::vector<gpu::Launch>& launches) {
        if (launches[0].kernel == "embed" && launches[0].groups.x == 128) skipping("attend")(launches);
    };
    CHECK_THROWS_WITH(model.check(fault), ContainsSubstring("from position 256 on"));
}

TEST_CASE("the self-check runs the kernels that only a split needs", "[.gpu]") {
    CheckedModel model("tiny Qwen3.5 MoE", WeightType::kQ4_K);
    model.options.threads = 32;
    for (const int whole_layers : {0, 7}) {
        CAPTURE(whole_layers);
        model.offload = {28, whole_layers, true, true};
        model.check();
        CHECK_THROWS_WITH(model.check(skipping("transfer")), ContainsSubstring("with the CPU beside it"));
    }
}

}  // namespace reprise::test
