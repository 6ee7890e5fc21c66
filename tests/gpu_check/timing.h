#pragma once

#include "tests/gpu_check/standin.h"

namespace reprise::test {

// Prints the speed of a stand-in on the test device, and where the time goes. `scale` divides the work.
void time_standin(const Standin& standin, int scale);

}  // namespace reprise::test
