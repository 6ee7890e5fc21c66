#pragma once

#include <span>

#include "backends/cpu/batch.h"

// RWKV's recurrences. `values` are the program's, by id.
namespace reprise::cpu {

void wkv4(const Wkv4Op& op, std::span<const Rows> values, const Batch& batch, Workers& workers);

ScratchBytes wkv7_scratch(const Wkv7Op& op);

void wkv7(const Wkv7Op& op, std::span<const Rows> values, const Batch& batch, Workers& workers);

}  // namespace reprise::cpu
