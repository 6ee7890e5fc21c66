#pragma once

namespace reprise {

// What `--version` prints: the release on the first line, and then what was built in.
const char* version_text();

}  // namespace reprise
