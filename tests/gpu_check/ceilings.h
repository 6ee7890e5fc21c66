#pragma once

#include <algorithm>

#include "tests/gpu_check/workloads.h"

namespace reprise::test {

// What a step cannot avoid.
struct StepWork {
    double bytes = 0;
    double multiply_adds = 0;
};

// The multiply-adds of a step's products and attention, and the bytes of keys and values that it reads. The bytes of
// weights and states are known only once it has been described.
StepWork work_of(const Program& program, const Workload& workload);

// For each second.
struct DeviceRates {
    double bytes = 0;
    double multiply_adds = 0;

    [[nodiscard]] double least_seconds(StepWork work) const {
        return std::max(work.bytes / bytes, work.multiply_adds / multiply_adds);
    }
};

// Measures the test device, and prints how. `scale` divides the work.
DeviceRates measure_rates(int scale);

}  // namespace reprise::test
