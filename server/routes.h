#pragma once

#include <vector>

#include "server/http/exchange.h"
#include "server/served_model.h"

namespace reprise {

// The endpoints that use the model, which must outlive them.
std::vector<Route> make_routes(ServedModel& model);

}  // namespace reprise
