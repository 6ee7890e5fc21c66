#pragma once

#include <memory>
#include <vector>

#include "config/config.h"
#include "engine/generation.h"

namespace reprise {

// Prints the engine's prefill and decoding rates on random tokens.
void bench(Config config);

// Reads generations to their ends side by side, since the engine pauses one that goes unread. Throws if one fails.
void read_all(std::vector<std::unique_ptr<Generation>> generations);

}  // namespace reprise
