#pragma once

#include "config/config.h"

namespace reprise {

// Prints the engine's prefill and decoding rates on random tokens.
void bench(Config config);

}  // namespace reprise
