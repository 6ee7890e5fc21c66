#pragma once

#include <cstddef>
#include <vector>

#include "backends/gpu/kernels/streamed.h"
#include "backends/weights/type.h"

namespace reprise::split {

// Tells the streamed kernel how this CPU lays out and multiplies a type. It leaves the chunk's address unset.
gpu::StreamedParams streamed_params(WeightType type);

// A chunk's bytes up to its panels, with the type's tables, and zeros for the job.
std::vector<std::byte> chunk_head(WeightType type);

}  // namespace reprise::split
