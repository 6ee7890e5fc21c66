#include "server/random_id.h"

#include <cstdint>
#include <random>

namespace reprise {

std::string random_id(std::string_view prefix, int words) {
    std::random_device device;
    std::string id(prefix);
    for (int word = 0; word < words; ++word) {
        const uint32_t bits = device();
        for (int shift = 0; shift < 32; shift += 4) id += "0123456789abcdef"[bits >> shift & 15];
    }
    return id;
}

}  // namespace reprise
