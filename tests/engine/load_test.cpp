// What loading does with a GPU that fails its self-check.
#include "engine/load.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "backends/device_lost.h"
#include "platform/bytes.h"
#include "tests/engine/faulty_device.h"
#include "tests/engine/shaped_model.h"

namespace reprise::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;

// Has its fault only once a backend has asked for its matrix units.
class FaultyUnitsDevice final : public FaultyDevice {
public:
    explicit FaultyUnitsDevice(const LaunchFault& fault)
        : FaultyDevice([this, fault](std::vector<gpu::Launch>& launches) {
              if (asked_) fault(launches);
          }) {}

    [[nodiscard]] const gpu::MatrixUnits* matrix_units() const override {
        asked_ = true;
        return FaultyDevice::matrix_units();
    }

private:
    mutable bool asked_ = false;
};

// The test device, listed as a discrete Vulkan GPU with matrix units, or as several.
struct TestMachine {
    ModelFile file{config_named("tiny Qwen3"), std::make_unique<ZeroWeights>(all_of_type(WeightType::kQ8_0))};
    LoadOptions options{.threads = 1, .backend = "auto"};
    std::string listed_as = "vulkan";
    int gpus = 1;
    std::vector<Plan> plans;

    LoadedModel load(decltype(GpuDrivers::open) open) {
        options.on_plan = [&](const Plan& plan) { plans.push_back(plan); };
        options.drivers.open = std::move(open);
        options.drivers.list = [&](const std::string& api) {
            std::vector<gpu::DeviceInfo> devices;
            for (int index = 0; api == listed_as && index < gpus; ++index) {
                devices.push_back({.api = api,
                                   .index = index,
                                   .name = "card",
                                   .free_memory = 4 * kGiB,
                                   .total_memory = 4 * kGiB,
                                   .max_allocation = kGiB,
                                   .has_matrix_units = true});
            }
            return devices;
        };
        return load_model(file, options);
    }

    template <class Device>
    LoadedModel load_on(const LaunchFault& fault) {
        return load([&](const gpu::DeviceInfo& /*info*/) { return std::make_shared<Device>(fault); });
    }
};

// Each with what the self-check says of it.
std::pair<LaunchFault, std::string> planted_fault(int index) {
    if (index == 0) return {wrong_numbers(), "from the CPU's"};
    if (index == 1) return {other_bits_at(1), "position 0 has other bits in a step of 36 rows than in one of 1"};
    return {refusing_to_compile(), "failed to compile a kernel"};
}

}  // namespace

TEST_CASE_METHOD(TestMachine, "matrix units that pass the self-check are used", "[.gpu]") {
    const LoadedModel model = load_on<FaultyDevice>({});
    CHECK_THAT(model.description, StartsWith("vulkan device 0 (card) with matrix units"));
    CHECK(model.backend->traits().arithmetic.ends_with(" exact") == !gpu_device()->info().has_matrix_units);
}

TEST_CASE_METHOD(TestMachine, "matrix units that fail the self-check give way to the portable kernels", "[.gpu]") {
    const auto [fault, symptom] = planted_fault(GENERATE(0, 1, 2));
    options.backend = GENERATE("auto", "vulkan");
    const LoadedModel model = load_on<FaultyUnitsDevice>(fault);
    REQUIRE(plans.size() == 1);
    CHECK_THAT(plans[0].device, StartsWith("vulkan device 0 (card) with portable kernels") &&
                                    ContainsSubstring("its matrix units failed the self-check") &&
                                    ContainsSubstring(symptom));
    CHECK_THAT(model.description, StartsWith(plans[0].device));
    CHECK_THAT(model.backend->traits().arithmetic, EndsWith(" exact"));

    options.exact = true;
    const LoadedModel exact = load_on<FaultyUnitsDevice>(fault);
    CHECK(model.backend->traits().arithmetic == exact.backend->traits().arithmetic);
    CHECK(plans[0].card.workspace == plans[1].card.workspace);
    CHECK_THAT(plans[1].device, !ContainsSubstring("self-check"));
}

TEST_CASE_METHOD(TestMachine, "int8 matrix units have an arithmetic of their own, and give way to f16 if they fail",
                 "[int8][.gpu]") {
    const gpu::MatrixUnits* const units = gpu_device()->matrix_units();
    if (units == nullptr || units->with_int8() == nullptr) SKIP("the device has no int8 matrix units");
    listed_as = "cuda";
    options.int8 = true;
    const LoadedModel sound = load_on<FaultyDevice>({});
    CHECK_THAT(sound.description, StartsWith("cuda device 0 (card) with int8 matrix units"));

    const LoadedModel faulty = load_on<FaultyDevice>(skipping("int8_rows"));
    CHECK_THAT(faulty.description, StartsWith("cuda device 0 (card) with matrix units") &&
                                       ContainsSubstring("its int8 matrix units failed the self-check"));
    CHECK(sound.backend->traits().arithmetic == faulty.backend->traits().arithmetic + " int8");
}

TEST_CASE_METHOD(TestMachine, "portable kernels that fail the self-check give way to the CPU, unless asked for",
                 "[.gpu]") {
    const auto [fault, symptom] = planted_fault(GENERATE(0, 1, 2));
    const LoadedModel model = load_on<FaultyDevice>(fault);
    REQUIRE(plans.size() == 1);
    CHECK(!plans[0].gpu);
    CHECK_THAT(plans[0].device,
               StartsWith("CPU") && ContainsSubstring("(card) failed its self-check") && ContainsSubstring(symptom));
    CHECK_THAT(model.backend->traits().arithmetic, StartsWith("cpu"));

    options.device = 0;
    CHECK_THROWS_WITH(load_on<FaultyDevice>(fault), ContainsSubstring("(card) failed its self-check"));
    options.device = {};
    options.backend = "vulkan";
    CHECK_THROWS_WITH(load_on<FaultyDevice>(fault),
                      ContainsSubstring("(card) failed its self-check") && ContainsSubstring(symptom));
}

TEST_CASE_METHOD(TestMachine, "a GPU that fails the self-check gives way to the next", "[.gpu]") {
    gpus = 2;
    options.exact = true;
    const LoadedModel model = load([](const gpu::DeviceInfo& info) {
        return std::make_shared<FaultyDevice>(info.index == 0 ? wrong_numbers() : nullptr);
    });
    CHECK_THAT(model.description, StartsWith("vulkan device 1") && ContainsSubstring("device 0 (card) failed"));
}

TEST_CASE_METHOD(TestMachine, "a GPU that its matrix units put out of use is reported with both faults", "[.gpu]") {
    options.backend = "vulkan";
    bool lost = false;
    const auto open = [&](const gpu::DeviceInfo& /*info*/) {
        if (std::exchange(lost, true)) throw std::runtime_error("card lacks a working context");
        return std::make_shared<FaultyUnitsDevice>([](auto& /*launches*/) { throw DeviceLost("illegal instruction"); });
    };
    CHECK_THROWS_WITH(load(open),
                      "card lacks a working context; before that, its matrix units failed the self-check: illegal "
                      "instruction");
}

}  // namespace reprise::test
