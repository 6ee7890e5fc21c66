#pragma once

#include <string_view>
#include <vector>

namespace reprise::web {

struct Asset {
    std::string_view name;
    std::string_view text;
};

// The files of assets/, which web.cmake compiles in.
std::vector<Asset> assets();

}  // namespace reprise::web
