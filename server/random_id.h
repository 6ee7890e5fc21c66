#pragma once

#include <string>
#include <string_view>

namespace reprise {

// The prefix, and then eight hexadecimal digits for each word.
std::string random_id(std::string_view prefix, int words = 3);

}  // namespace reprise
