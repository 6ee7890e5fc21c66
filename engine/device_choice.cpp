#include "engine/device_choice.h"

#include <algorithm>
#include <stdexcept>
#include <tuple>
#include <vector>

namespace reprise {
namespace {

auto merit_of(const DeviceOffer& offer) {
    const gpu::DeviceType type = offer.info.type;
    return std::tuple(type != gpu::DeviceType::kSoftware, offer.fits(), type == gpu::DeviceType::kDiscrete,
                      offer.info.free_memory);
}

const DeviceOffer& numbered(std::span<const DeviceOffer> offers, int index) {
    const auto found = std::ranges::find(offers, index, [](const DeviceOffer& offer) { return offer.info.index; });
    if (found != offers.end()) return *found;
    std::string known;
    for (const DeviceOffer& offer : offers) known += (known.empty() ? "" : ", ") + device_label(offer.info);
    throw std::runtime_error("--device " + std::to_string(index) + " is not one of: " + known);
}

}  // namespace

std::string device_label(const gpu::DeviceInfo& device) {
    return device.api + " device " + std::to_string(device.index) + " (" + device.name + ")";
}

std::string flags_for(const gpu::DeviceInfo& device) {
    return "--backend " + device.api + " --device " + std::to_string(device.index);
}

// An integrated GPU decodes from the same memory as the CPU, so it gains only if it multiplies far faster. By their
// peak rates, a dozen of AMD's compute units do that with no matrix units.
bool beats_the_cpu(const gpu::DeviceInfo& device) {
    if (device.type != gpu::DeviceType::kIntegrated) return device.type == gpu::DeviceType::kDiscrete;
    return device.api == "cuda" || device.has_matrix_units || device.multiprocessors >= 12;
}

bool leaves_less_room(const Plan& plan, const Plan& other) {
    return (plan.on_disk > 0 && other.on_disk == 0) || plan.context < std::min(other.context, kUsefulContext);
}

std::vector<DeviceOffer> ranked_for_auto(std::span<const DeviceOffer> offers, gpu::DeviceType type) {
    std::vector<DeviceOffer> ranked;
    std::ranges::copy_if(offers, std::back_inserter(ranked), [&](const DeviceOffer& offer) {
        return offer.info.type == type && beats_the_cpu(offer.info);
    });
    std::ranges::stable_sort(ranked, std::greater(), merit_of);
    return ranked;
}

DeviceOffer choose_as_asked(const std::string& backend, std::optional<int> index, std::span<const DeviceOffer> offers) {
    const DeviceOffer& offer = index ? numbered(offers, *index) : *std::ranges::max_element(offers, {}, merit_of);
    if (backend == "auto" && offer.info.type == gpu::DeviceType::kSoftware) {
        throw std::runtime_error(device_label(offer.info) + " is software, which is used only with --backend " +
                                 offer.info.api);
    }
    return offer;
}

}  // namespace reprise
