#pragma once

#include "server/chat/jinja/syntax.h"

namespace reprise::jinja {

// Runs a parsed template within this thread's budget, which the caller resets before making the variables.
Text render(const Block& program, const Entries& variables);

}  // namespace reprise::jinja
