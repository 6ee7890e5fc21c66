#pragma once

#include <vector>

#include "backends/gpu/matrix_units.h"

namespace reprise::gpu {

// Appends the launches of the shared kernels for a job, on a device with waves of `lanes` threads.
void lower_matmul(const MatmulJob& job, int lanes, std::vector<Launch>& launches);

}  // namespace reprise::gpu
