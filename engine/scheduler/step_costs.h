#pragma once

#include <array>
#include <vector>

#include "engine/drafting/draft_policy.h"

namespace reprise {

// What a step's time depends on.
struct StepShape {
    int streams = 0;  // decoding sequences
    int copied_drafts = 0;
    int head_drafts = 0;
    int prompt_rows = 0;
    double prompt_depths = 0;  // the sum of those rows' positions
};

// Learns from the steps that have run how long the next will take.
class StepCosts {
public:
    explicit StepCosts(int slots) : plain_seconds_(slots + 1) {}

    void learn(const StepShape& shape, double seconds);

    // Of the step without its prompt rows.
    [[nodiscard]] double decode_seconds(const StepShape& shape) const;
    [[nodiscard]] double prompt_row_seconds(double depth) const;
    [[nodiscard]] DraftPrices draft_prices(int streams) const;
    // Drafts are priced against a step without them, and it is time to measure one.
    [[nodiscard]] bool needs_plain_step(int streams) const;

private:
    // A least-squares line through the origin, which drifts back to its prior when it gets no data.
    struct Slope {
        double xy = 0;
        double xx = 0;

        void add(double x, double y);
        [[nodiscard]] double estimate(double prior) const;
    };

    struct DraftSlopes {
        Slope copied;
        Slope from_head;
    };

    void learn_decoding(const StepShape& shape, double seconds);

    std::vector<double> plain_seconds_;  // by streams; 0 until measured
    int steps_since_plain_ = 0;
    std::array<DraftSlopes, 32> draft_slopes_;  // by the logarithm of streams
    std::array<double, 32> row_seconds_{};      // by the logarithm of depth, before `depth_factor`; 0 until measured
};

}  // namespace reprise
