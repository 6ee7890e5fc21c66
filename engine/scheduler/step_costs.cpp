#include "engine/scheduler/step_costs.h"

#include <algorithm>
#include <bit>

namespace reprise {
namespace {

constexpr int kStepsBetweenPlain = 64;
// Fewer prefill rows than this tell more of a step's fixed cost than of their own.
constexpr int kFewestRowsMeasured = 8;
// Until one is measured. On the slow side, so that the first step is short.
constexpr double kPriorRowSeconds = 0.01;

size_t log_class(int count) {
    return std::bit_width(static_cast<unsigned>(count));
}

size_t depth_class(double depth) {
    return log_class(static_cast<int>(depth) / 1024);
}

// A guess at how attention slows a row down, for the depths between those that have been measured.
double depth_factor(double depth) {
    return 1 + depth / 8192;
}

// One step that the system held up must not upset the estimate.
void blend(double& estimate, double sample, double weight) {
    estimate = estimate == 0 ? sample : estimate + weight * (std::min(sample, 3 * estimate) - estimate);
}

}  // namespace

void StepCosts::Slope::add(double x, double y) {
    constexpr double kFade = 0.98;
    xy = kFade * xy + x * y;
    xx = kFade * xx + x * x;
}

double StepCosts::Slope::estimate(double prior) const {
    constexpr double kLeastPrice = 0.02;
    return std::max(kLeastPrice, (xy + prior) / (xx + 1));
}

void StepCosts::expect(const StepShape& shape) {
    if (shape.prefill_rows + shape.ngram_drafts + shape.head_drafts == 0) steps_since_plain_ = 0;
}

void StepCosts::learn(const StepShape& shape, double seconds) {
    if (shape.prefill_rows == 0) {
        learn_decoding(shape, seconds);
    } else if (shape.prefill_rows >= kFewestRowsMeasured) {
        const double depth = shape.prefill_depths / shape.prefill_rows;
        const double prefill_seconds = std::max(seconds - decode_seconds(shape), seconds / 4);
        blend(row_seconds_[depth_class(depth)], prefill_seconds / shape.prefill_rows / depth_factor(depth), 0.5);
    }
}

void StepCosts::learn_decoding(const StepShape& shape, double seconds) {
    double& plain = plain_seconds_[shape.decodes];
    const double ngram = static_cast<double>(shape.ngram_drafts) / shape.decodes;
    const double from_head = static_cast<double>(shape.head_drafts) / shape.decodes;
    ++steps_since_plain_;
    if (ngram + from_head == 0) {
        blend(plain, seconds, 0.25);
        steps_since_plain_ = 0;
    }
    if (plain == 0) return;

    const double extra = std::min(seconds / plain - 1, 2 * (ngram + from_head));
    DraftSlopes& slopes = draft_slopes_[log_class(shape.decodes)];
    slopes.from_head.add(from_head, extra - ngram * draft_prices(shape.decodes).ngram);
    slopes.ngram.add(from_head == 0 ? ngram : 0, extra);
}

double StepCosts::decode_seconds(const StepShape& shape) const {
    int measured = shape.decodes;
    while (measured > 0 && plain_seconds_[measured] == 0) --measured;
    if (measured == 0) return 0;
    const DraftPrices prices = draft_prices(shape.decodes);
    const double drafts = shape.ngram_drafts * prices.ngram + shape.head_drafts * prices.from_head;
    return plain_seconds_[measured] * (1 + drafts / shape.decodes);
}

double StepCosts::prefill_row_seconds(double depth) const {
    size_t measured = depth_class(depth);
    while (measured > 0 && row_seconds_[measured] == 0) --measured;
    return (row_seconds_[measured] == 0 ? kPriorRowSeconds : row_seconds_[measured]) * depth_factor(depth);
}

DraftPrices StepCosts::draft_prices(int decodes) const {
    // The priors: reading the weights costs as much as ten rows, and the head a fifth of that.
    const double row = decodes / (decodes + 10.0);
    const DraftSlopes& slopes = draft_slopes_[log_class(decodes)];
    return {slopes.ngram.estimate(row), slopes.from_head.estimate(row + 0.2)};
}

bool StepCosts::needs_plain_step(int decodes) const {
    return plain_seconds_[decodes] == 0 || steps_since_plain_ >= kStepsBetweenPlain;
}

}  // namespace reprise
