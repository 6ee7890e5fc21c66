#pragma once

#include <string_view>

namespace reprise::test {

// Prints the launches of each kind of step, for the released shapes on a described GPU: an H100 (0), or a Radeon RX
// 7900 XTX under Vulkan (1). Nothing runs.
void count_launches(int described, std::string_view words);

}  // namespace reprise::test
