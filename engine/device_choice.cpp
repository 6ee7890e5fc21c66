#include "engine/device_choice.h"

#include <algorithm>
#include <stdexcept>
#include <tuple>
#include <vector>

namespace reprise {
namespace {

// CUDA joins once it has passed gpu-check on a GPU.
constexpr const char* kAutoBackend = "vulkan";

std::string too_small(const DeviceOffer& offer, size_t bytes) {
    return "the model needs " + std::to_string(bytes >> 20) + " MiB, and " + offer.label() + " has " +
           std::to_string(offer.free_memory >> 20) + " MiB free";
}

std::vector<DeviceOffer> offers_of(const std::string& backend, std::span<const DeviceOffer> all) {
    std::vector<DeviceOffer> offers;
    std::ranges::copy_if(all, std::back_inserter(offers), [&](const auto& offer) { return offer.backend == backend; });
    return offers;
}

const DeviceOffer& best_of(const std::vector<DeviceOffer>& offers, size_t bytes) {
    return *std::ranges::max_element(offers, {}, [&](const DeviceOffer& offer) {
        return std::tuple(!offer.software, offer.free_memory >= bytes, offer.discrete, offer.free_memory);
    });
}

const DeviceOffer& numbered(const std::vector<DeviceOffer>& offers, int index) {
    const auto found = std::ranges::find(offers, index, &DeviceOffer::index);
    if (found != offers.end()) return *found;
    std::string known;
    for (const DeviceOffer& offer : offers) known += (known.empty() ? "" : ", ") + offer.label();
    throw std::runtime_error("--device " + std::to_string(index) + " is not one of: " + known);
}

DeviceChoice choose_unasked(std::span<const DeviceOffer> all, size_t bytes) {
    std::vector<DeviceOffer> offers = offers_of(kAutoBackend, all);
    std::erase_if(offers, [](const DeviceOffer& offer) { return !offer.discrete; });
    if (offers.empty()) {
        const bool has_cuda = !offers_of("cuda", all).empty();
        return {{}, has_cuda ? "CUDA is used only with --backend cuda" : "there is no discrete GPU"};
    }
    const DeviceOffer& best = best_of(offers, bytes);
    if (best.free_memory < bytes) return {{}, too_small(best, bytes)};
    return {best, "the discrete GPU with the most free memory"};
}

}  // namespace

DeviceChoice choose_device(const std::string& backend, std::optional<int> index, std::span<const DeviceOffer> offers,
                           size_t bytes) {
    if (backend == "cpu") return {{}, "as asked"};
    const bool is_auto = backend == "auto";
    if (is_auto && !index) return choose_unasked(offers, bytes);

    const std::string name = is_auto ? kAutoBackend : backend;
    const std::vector<DeviceOffer> own = offers_of(name, offers);
    if (own.empty()) throw std::runtime_error("there is no usable " + name + " device; is its driver installed?");
    const DeviceOffer& offer = index ? numbered(own, *index) : best_of(own, bytes);
    if (is_auto && offer.software) {
        throw std::runtime_error(offer.label() + " is software, which is used only with --backend " + name);
    }
    if (offer.free_memory < bytes) throw std::runtime_error(too_small(offer, bytes) + "; try a smaller quantisation");
    return {offer, "as asked"};
}

}  // namespace reprise
