#pragma once

#include <string>

#include "engine/scheduler/sequence.h"
#include "engine/status.h"

namespace reprise {

RequestSummary summarize(const Sequence& sequence, const std::string& finish, TimePoint now);

void add_work(WorkTotals& totals, const Sequence& sequence);

}  // namespace reprise
