#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tests/gpu_check/ceilings.h"

namespace reprise::test {

// Prints some speeds on the test device, each beside its ceiling.
using Timing = std::function<void(const DeviceRates&)>;

// Each returns those that `words` selects. `scale` divides the work.
std::vector<Timing> sampling_timings(std::string_view words, int scale);
std::vector<Timing> step_timings(const std::vector<Standin>& standins, std::string_view words, int scale);

}  // namespace reprise::test
