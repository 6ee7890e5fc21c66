// Which device a plan takes, on machines that are made up.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <vector>

#include "engine/device_choice.h"
#include "engine/load.h"
#include "platform/bytes.h"
#include "tests/engine/shaped_model.h"

namespace reprise::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using enum gpu::DeviceType;

gpu::DeviceInfo made_up(const char* api, const char* name, gpu::DeviceType type, size_t mebibytes, bool units = true) {
    return {.api = api,
            .name = name,
            .type = type,
            .free_memory = mebibytes * kMiB,
            .total_memory = mebibytes * kMiB,
            .max_allocation = 4 * kGiB,
            .has_matrix_units = units};
}

const auto kLavapipe = made_up("vulkan", "llvmpipe", kSoftware, 65536);
const auto kUhd = made_up("vulkan", "UHD", kIntegrated, 32768, false);
const auto kHalo = made_up("vulkan", "Halo", kIntegrated, 40960);
const auto kSpark = made_up("cuda", "GB10", kIntegrated, 102400);
const auto kSparkOnVulkan = made_up("vulkan", "Tegra GB10", kIntegrated, 102400);
const auto kCrumb = made_up("vulkan", "crumb", kDiscrete, 256);
const auto kCramped = made_up("cuda", "cramped", kDiscrete, 1024);  // holds a part of the model
const auto kSmallCard = made_up("vulkan", "small", kDiscrete, 8192, false);
const auto kLargeCard = made_up("vulkan", "large", kDiscrete, 24576);
const auto kH100 = made_up("cuda", "H100", kDiscrete, 81920);

std::string chosen(const std::vector<gpu::DeviceInfo>& devices, const std::string& backend = "auto",
                   std::optional<int> index = {}, bool exact = false, std::optional<bool> int8 = {}) {
    const ModelFile file{config_named("Qwen3.5 0.8B"), std::make_unique<ZeroWeights>(all_of_type(WeightType::kQ4_K))};
    LoadOptions options{.threads = 2, .backend = backend, .device = index, .exact = exact, .int8 = int8};
    options.drivers.list = [&](const std::string& api) {
        std::vector<gpu::DeviceInfo> own;
        for (gpu::DeviceInfo device : devices) {
            device.index = static_cast<int>(own.size());
            if (device.api == api) own.push_back(device);
        }
        return own;
    };
    options.drivers.open = {};
    return plan_model(file, options).device;
}

TEST_CASE("auto takes the largest discrete GPU, CUDA's first, and never software") {
    CHECK(chosen({kLavapipe, kHalo, kSmallCard, kLargeCard}) ==
          "vulkan device 3 (large) with matrix units (the discrete GPU with the most free memory)");
    CHECK_THAT(chosen({kLargeCard, kH100}), StartsWith("cuda device 0 (H100)"));
    CHECK_THAT(chosen({kCramped, kSmallCard}), StartsWith("vulkan device 0 (small)"));
    CHECK_THAT(chosen({kLavapipe}), StartsWith("CPU"));
    CHECK_THAT(chosen({}), StartsWith("CPU"));
    CHECK_THROWS_WITH(chosen({kLavapipe}, "auto", 0), ContainsSubstring("software"));
}

TEST_CASE("auto takes an integrated GPU that beats the CPU, after any discrete one") {
    CHECK_THAT(chosen({kSparkOnVulkan, kSpark}), StartsWith("cuda device 0 (GB10) with matrix units (an integrated"));
    CHECK_THAT(chosen({kLavapipe, kUhd, kHalo}), StartsWith("vulkan device 2 (Halo)"));
    CHECK_THAT(chosen({kHalo}, "auto", {}, true), StartsWith("vulkan device 0 (Halo)"));
    CHECK_THAT(chosen({kSpark, kSmallCard}), StartsWith("vulkan device 0 (small)"));
    CHECK_THAT(chosen({kCrumb, kHalo}),
               StartsWith("vulkan device 1 (Halo)") && ContainsSubstring("(crumb) is too little"));
}

TEST_CASE("an integrated GPU with no matrix units must be large") {
    gpu::DeviceInfo radeon = kUhd;
    radeon.multiprocessors = 2;
    CHECK_THAT(chosen({radeon}), StartsWith("CPU"));
    radeon.multiprocessors = 12;
    CHECK_THAT(chosen({radeon}), StartsWith("vulkan device 0") && ContainsSubstring("it has no matrix units"));
}

TEST_CASE("an integrated GPU must not cost a useful context, or send experts to disk") {
    CHECK(leaves_less_room({.context = 4096}, {.context = 8192}));
    CHECK(!leaves_less_room({.context = 4096}, {.context = 4096}));
    CHECK(!leaves_less_room({.context = kUsefulContext}, {.context = 4 * kUsefulContext}));
    CHECK(leaves_less_room({.on_disk = 1}, {}));
    CHECK(!leaves_less_room({.on_disk = 1}, {.on_disk = 2}));
}

TEST_CASE("the device's line names a GPU that was passed over, and the flags that take it") {
    CHECK_THAT(chosen({kLavapipe, kUhd}),
               StartsWith("CPU") && ContainsSubstring("(vulkan device 1 (UHD) is integrated without matrix units, and "
                                                      "is used only with --backend vulkan --device 1)"));
    CHECK_THAT(chosen({kLavapipe, kUhd}, "vulkan", 1), StartsWith("vulkan device 1 (UHD)"));
    CHECK_THAT(chosen({kCramped, kHalo}), StartsWith("cuda device 0 (cramped) with matrix units, and the CPU") &&
                                              ContainsSubstring("--backend vulkan --device 0"));
    gpu::DeviceInfo old = kSmallCard;
    old.unusable = "Vulkan 1.3";
    CHECK_THAT(chosen({old, kLavapipe}), StartsWith("CPU") && ContainsSubstring("(small) lacks Vulkan 1.3"));
    CHECK_THROWS_WITH(chosen({old}, "vulkan"), ContainsSubstring("(small) lacks Vulkan 1.3"));
}

TEST_CASE("the device's line says why matrix units are not used") {
    CHECK(chosen({kSmallCard}, "vulkan") ==
          "vulkan device 0 (small) with portable kernels (as asked; it has no matrix units)");
    CHECK(chosen({kH100}, "cuda", {}, true) ==
          "cuda device 0 (H100) with portable kernels (as asked; --exact leaves its matrix units unused)");
}

TEST_CASE("the device's line says whether int8 is used, and if not why") {
    CHECK(chosen({kH100}, "cuda", {}, false, true) == "cuda device 0 (H100) with int8 matrix units (as asked)");
    CHECK_THAT(chosen({kH100}, "cuda", {}, true, true), ContainsSubstring("with portable kernels"));
    CHECK(chosen({kLargeCard}, "vulkan", {}, false, true) ==
          "vulkan device 0 (large) with matrix units (as asked; only CUDA has int8 products)");
}

TEST_CASE("a backend or device that is asked for is used, or is an error") {
    const std::vector all{kLavapipe, kUhd, kSmallCard, kLargeCard, kH100};
    CHECK_THAT(chosen(all, "cpu"), StartsWith("CPU") && ContainsSubstring("2 threads (as asked)"));
    CHECK_THAT(chosen(all, "cuda"), ContainsSubstring("(H100)"));
    CHECK_THAT(chosen(all, "vulkan"), ContainsSubstring("(large)"));
    CHECK_THAT(chosen(all, "vulkan", 2), ContainsSubstring("(small)"));
    CHECK_THAT(chosen(all, "auto", 1), ContainsSubstring("(UHD)"));
    CHECK_THAT(chosen({kCrumb, kUhd}, "vulkan"), ContainsSubstring("(UHD)"));
    CHECK_THAT(chosen({kLavapipe}, "vulkan"), ContainsSubstring("(llvmpipe)"));
    CHECK_THROWS_WITH(chosen({kLargeCard}, "cuda"), "there is no usable cuda device");
    CHECK_THROWS_WITH(chosen(all, "cuda", 1), "--device 1 is not one of: cuda device 0 (H100)");
}

}  // namespace
}  // namespace reprise::test
