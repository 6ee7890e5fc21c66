#include "engine/scheduler/step_costs.h"

#include <algorithm>
#include <bit>

namespace reprise {
namespace {

constexpr int kStepsBetweenPlain = 64;
// Fewer prompt rows than this tell more of a step's fixed cost than of their own.
constexpr int kFewestRowsMeasured = 8;
// Until one is measured. On the slow side, so that the first step is short.
constexpr double kPriorRowSeconds = 0.01;

size_t log_class(int count) {
    return std::bit_width(static_cast<unsigned>(count));
}

size_t depth_class(double depth) {
    return log_class(static_cast<int>(depth) / 1024);
}

// A guess at the share of attention, to bridge between the depths that have been measured.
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

void StepCosts::learn(const StepShape& shape, double seconds) {
    if (shape.prompt_rows == 0) {
        learn_decoding(shape, seconds);
    } else if (shape.prompt_rows >= kFewestRowsMeasured) {
        const double depth = shape.prompt_depths / shape.prompt_rows;
        const double prompt_seconds = std::max(seconds - decode_seconds(shape), seconds / 4);
        blend(row_seconds_[depth_class(depth)], prompt_seconds / shape.prompt_rows / depth_factor(depth), 0.5);
    }
}

void StepCosts::learn_decoding(const StepShape& shape, double seconds) {
    double& plain = plain_seconds_[shape.streams];
    const double copied = static_cast<double>(shape.copied_drafts) / shape.streams;
    const double from_head = static_cast<double>(shape.head_drafts) / shape.streams;
    ++steps_since_plain_;
    if (copied + from_head == 0) {
        blend(plain, seconds, 0.25);
        steps_since_plain_ = 0;
    }
    if (plain == 0) return;

    const double extra = std::min(seconds / plain - 1, 2 * (copied + from_head));
    DraftSlopes& slopes = draft_slopes_[log_class(shape.streams)];
    slopes.from_head.add(from_head, extra - copied * draft_prices(shape.streams).copied);
    slopes.copied.add(from_head == 0 ? copied : 0, extra);
}

double StepCosts::decode_seconds(const StepShape& shape) const {
    int measured = shape.streams;
    while (measured > 0 && plain_seconds_[measured] == 0) --measured;
    if (measured == 0) return 0;
    const DraftPrices prices = draft_prices(shape.streams);
    const double drafts = shape.copied_drafts * prices.copied + shape.head_drafts * prices.from_head;
    return plain_seconds_[measured] * (1 + drafts / shape.streams);
}

double StepCosts::prompt_row_seconds(double depth) const {
    size_t measured = depth_class(depth);
    while (measured > 0 && row_seconds_[measured] == 0) --measured;
    return (row_seconds_[measured] == 0 ? kPriorRowSeconds : row_seconds_[measured]) * depth_factor(depth);
}

DraftPrices StepCosts::draft_prices(int streams) const {
    // The priors: reading the weights costs as much as ten rows, and the head a fifth of that.
    const double row = streams / (streams + 10.0);
    const DraftSlopes& slopes = draft_slopes_[log_class(streams)];
    return {slopes.copied.estimate(row), slopes.from_head.estimate(row + 0.2)};
}

bool StepCosts::needs_plain_step(int streams) const {
    return plain_seconds_[streams] == 0 || steps_since_plain_ >= kStepsBetweenPlain;
}

}  // namespace reprise
