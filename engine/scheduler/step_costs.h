#pragma once

#include <array>
#include <vector>

#include "engine/drafting/draft_policy.h"

namespace reprise {

// What a step's time depends on.
struct StepShape {
    int decodes = 0;  // sequences that decode
    int ngram_drafts = 0;
    int head_drafts = 0;
    int prefill_rows = 0;
    double prefill_depths = 0;  // the sum of those rows' positions
};

// Learns from the steps that have run how long the next will take.
class StepCosts {
public:
    explicit StepCosts(int slots) : plain_seconds_(slots + 1) {}

    // For a step that is launched, so that the one planned behind it does not measure the same again.
    void expect(const StepShape& shape);
    void learn(const StepShape& shape, double seconds);

    // Of the step without its prefill rows.
    [[nodiscard]] double decode_seconds(const StepShape& shape) const;
    [[nodiscard]] double prefill_row_seconds(double depth) const;  // at that position
    [[nodiscard]] DraftPrices draft_prices(int decodes) const;
    // True if it is time to measure a step without drafts, against which they are priced.
    [[nodiscard]] bool needs_plain_step(int decodes) const;

private:
    // A least-squares line through the origin, which drifts back to its prior when it gets no data.
    struct Slope {
        double xy = 0;
        double xx = 0;

        void add(double x, double y);
        [[nodiscard]] double estimate(double prior) const;
    };

    struct DraftSlopes {
        Slope ngram;
        Slope from_head;
    };

    void learn_decoding(const StepShape& shape, double seconds);

    std::vector<double> plain_seconds_;  // by decodes; 0 until measured
    int steps_since_plain_ = 0;
    std::array<DraftSlopes, 32> draft_slopes_;  // by the logarithm of decodes
    std::array<double, 32> row_seconds_{};      // by the logarithm of depth, before `depth_factor`; 0 until measured
};

}  // namespace reprise
