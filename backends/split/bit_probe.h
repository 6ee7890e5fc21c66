#pragma once

#include "backends/split/streamer.h"

namespace reprise::split {

// Makes room for choose_kernel().
void cover_probe(StreamSizes& sizes, WeightType type);

// Gives the streamer a kernel with which a small random product of the type has the CPU's very bits. False if there is
// none: Vulkan leaves rounding to the device, and the oldest CPUs do not fuse their multiply-adds.
bool choose_kernel(Streamer& streamer, WeightType type);

}  // namespace reprise::split
