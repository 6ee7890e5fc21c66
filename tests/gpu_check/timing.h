#pragma once

#include "tests/gpu_check/standin.h"

namespace reprise::test {

// Prints the speed of a Q4_K_M stand-in on the test device, and where the time goes. `scale` divides the work.
void time_standin(const Qwen35Shape& shape, int scale);

}  // namespace reprise::test
