#pragma once

#include <stdexcept>

namespace reprise {

// The device will do no more work for this process. Any other exception from a backend fails only its step.
struct DeviceLost : std::runtime_error {
    using std::runtime_error::runtime_error;
};

}  // namespace reprise
