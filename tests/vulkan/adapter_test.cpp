// What is made of a driver's answers, for devices that are only described.
#include "backends/vulkan/adapter.h"

#include <catch2/catch_test_macros.hpp>

#include "backends/vulkan/cooperative_matrices.h"
#include "platform/bytes.h"

namespace reprise::vulkan {
namespace {

using gpu::DeviceType;
using gpu::Place;
using Types = std::vector<uint32_t>;

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = kVisible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
constexpr uint32_t kAmdId = 0x1002;
constexpr uint32_t kIntelId = 0x8086;
constexpr uint32_t kNvidiaId = 0x10DE;

// As RADV lists them, with the heap of GTT first.
Adapter radeon(DeviceType type, size_t gtt, size_t local) {
    return {.info = {.type = type},
            .memory = {5,
                       {{kLocal, 1},
                        {kVisible, 0},
                        {kLocal | kVisible, 1},
                        {kCached, 0},
                        {kLocal | VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD, 1}},
                       2,
                       {{gtt}, {local}}}};
}

// NOLINTBEGIN(bugprone-invalid-enum-default-initialization): only the fields that are read are given
Adapter with_waves(uint32_t vendor, uint32_t least, uint32_t most, MatrixShape shape) {
    Adapter adapter{.vendor = vendor};
    adapter.choose_lanes(least, most, most);
    VkCooperativeMatrixPropertiesKHR offer{.MSize = static_cast<uint32_t>(shape.m),
                                           .NSize = static_cast<uint32_t>(shape.n),
                                           .KSize = static_cast<uint32_t>(shape.k),
                                           .scope = VK_SCOPE_SUBGROUP_KHR};
    offer.AType = offer.BType = VK_COMPONENT_TYPE_FLOAT16_KHR;
    offer.CType = offer.ResultType = VK_COMPONENT_TYPE_FLOAT32_KHR;
    adapter.choose_matrix_shape({&offer, 1});
    return adapter;
}
// NOLINTEND(bugprone-invalid-enum-default-initialization)

}  // namespace

TEST_CASE("an APU has all of its heaps, and takes the device's first") {
    Adapter strix_halo = radeon(DeviceType::kIntegrated, 21 * kGiB, 42 * kGiB);
    strix_halo.count_memory(nullptr);
    CHECK(strix_halo.info.free_memory == 63 * kGiB);
    const VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{.heapBudget = {20 * kGiB, 40 * kGiB}, .heapUsage = {kGiB}};
    strix_halo.count_memory(&budget);
    CHECK(strix_halo.info.total_memory == 63 * kGiB);
    CHECK(strix_halo.info.free_memory == 59 * kGiB);
    CHECK(strix_halo.memory_types(Place::kDevice) == Types{0, 1});
    CHECK(strix_halo.memory_types(Place::kDevice, 0b11000) == Types{3});
    CHECK(strix_halo.memory_types(Place::kHost).front() == 3);
    CHECK(radeon(DeviceType::kIntegrated, 8 * kGiB, 512 * kMiB).memory_types(Place::kDevice, ~0U, kGiB) == Types{1});

    Adapter intel{.info = {.type = DeviceType::kIntegrated},
                  .memory = {3, {{kLocal, 0}, {kLocal | kVisible, 0}, {kLocal | kCached, 0}}, 1, {{12 * kGiB}}}};
    intel.count_memory(nullptr);
    CHECK(intel.info.free_memory == 12 * kGiB);
    CHECK(intel.memory_types(Place::kDevice) == Types{0});
    CHECK(intel.memory_types(Place::kHost) == Types{2});
}

TEST_CASE("a card never counts or takes the host's memory as its own") {
    Adapter card = radeon(DeviceType::kDiscrete, 32 * kGiB, 24 * kGiB);
    card.count_memory(nullptr);
    CHECK(card.info.total_memory == 24 * kGiB);
    CHECK(card.memory_types(Place::kDevice) == Types{0});
    CHECK(card.memory_types(Place::kDevice, ~0U, 25 * kGiB).empty());
    CHECK(card.memory_types(Place::kHost) == Types{3});
}

TEST_CASE("Intel gets its narrowest waves, and matrix units only from Xe2 on") {
    // The kernels take 8 x 8 x 8 at 8 lanes, so only the maker can rule that one out.
    for (const MatrixShape shape : {MatrixShape{8, 8, 16}, MatrixShape{8, 8, 8}}) {
        const Adapter alchemist = with_waves(kIntelId, 8, 32, shape);
        CHECK((alchemist.info.lanes == 8 && alchemist.sets_lanes && !alchemist.info.has_matrix_units));
    }
    const Adapter xe2 = with_waves(kIntelId, 16, 32, {8, 16, 16});
    CHECK(xe2.info.lanes == 16);
    CHECK(xe2.info.has_matrix_units == CooperativeMatrices::suits({8, 16, 16}, 16));

    for (const Adapter& other :
         {with_waves(kAmdId, 32, 64, {16, 16, 16}), with_waves(kNvidiaId, 32, 32, {16, 16, 16})}) {
        CHECK((other.info.lanes == 32 && other.info.has_matrix_units));
    }
    CHECK(with_waves(kAmdId, 64, 64, {}).info.lanes == 64);
}

}  // namespace reprise::vulkan
