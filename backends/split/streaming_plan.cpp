#include "backends/split/streaming_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/kernels/matmul.h"
#include "backends/gpu/workspace.h"
#include "backends/split/bit_probe.h"

namespace reprise::split {
namespace {

// Three guesses: the bytes a second that cross the link, the bytes of weights a second that a thread multiplies by one
// row of many, and the wait for the last of a product's results.
constexpr double kLinkRate = 16e9;
constexpr double kThreadRate = 32e9;
constexpr double kWaitSeconds = 50e-6;

constexpr int kLeastStreamedRows = 33;  // so that decode steps seldom stream
constexpr int kMostStepRows = 2048;
constexpr size_t kMostBytes = (size_t{1} << 31) - 1;  // the kernel counts in ints

// A matrix and any gate, which are streamed together.
struct StreamCandidate {
    std::vector<MatrixId> ids;
    int experts = 1;
    int used = 1;  // by a row
    std::vector<cpu::PackedMatrix> shapes;
    double seconds = kWaitSeconds;  // whatever the rows
    double row_saving = 0;          // the CPU's time for a row, less that for which its input and results take the link

    void estimate(const Program& program, int threads) {
        for (const MatrixId id : ids) {
            const cpu::PackedMatrix& shape = shapes.emplace_back(program.matrices[id], cpu::panel_rows());
            const auto bytes = static_cast<double>(shape.bytes());
            const bool shares_input = shapes.size() > 1 && shape.type == shapes[0].type;
            const double crossing =
                (shares_input ? 0 : static_cast<double>(input_row_bytes(shape))) + 4.0 * shape.rows / experts;
            seconds += bytes / kLinkRate;
            row_saving += used * (bytes / experts / (kThreadRate * threads) - crossing / kLinkRate);
        }
    }

    [[nodiscard]] bool pays_within(int rows) const { return seconds <= row_saving * rows; }
};

std::vector<StreamCandidate> stream_candidates(const Program& program, int threads) {
    std::vector<StreamCandidate> all;
    for (const MatmulOp* op : ops_of<MatmulOp>(program)) {
        for (const Projection& projection : op->projections) {
            all.push_back({{projection.weights}});
            if (projection.gate) all.back().ids.push_back(*projection.gate);
        }
    }
    for (const ExpertsOp* op : ops_of<ExpertsOp>(program)) {
        all.push_back({{op->up, op->gate}, program.value_widths[op->scores], op->used});
        all.push_back({{op->down}, program.value_widths[op->scores], op->used});
    }
    for (StreamCandidate& candidate : all) candidate.estimate(program, threads);
    std::erase_if(all, [](const StreamCandidate& candidate) { return !candidate.pays_within(kMostStepRows); });
    return all;
}

// Four times the rows that make up for sending all their weights. Longer steps would take room for little gain.
int step_rows_for(std::span<const StreamCandidate> candidates) {
    double seconds = 0;
    double row_saving = 0;
    for (const StreamCandidate& candidate : candidates) {
        seconds += candidate.seconds - kWaitSeconds;
        row_saving += candidate.row_saving;
    }
    const auto rows_that_pay = static_cast<unsigned>(std::max<double>(kLeastStreamedRows, seconds / row_saving));
    return std::min(4 * static_cast<int>(std::bit_ceil(rows_that_pay)), kMostStepRows);
}

}  // namespace

std::optional<StreamingPlan> StreamingPlan::make(const Program& on_cpu, const gpu::DeviceInfo& device, int threads) {
    const std::vector<StreamCandidate> candidates = stream_candidates(on_cpu, threads);
    if (candidates.empty()) return {};
    StreamingPlan plan{.step_rows = gpu::StepLimits(device, step_rows_for(candidates)).rows};
    for (const StreamCandidate& candidate : candidates) {
        if (!candidate.pays_within(plan.step_rows)) continue;
        const int least_rows = static_cast<int>(std::ceil(candidate.seconds / candidate.row_saving));
        for (const MatrixId id : candidate.ids) {
            plan.matrices.push_back({id, std::max(kLeastStreamedRows, least_rows),
                                     candidate.seconds / static_cast<double>(candidate.ids.size())});
            cover_probe(plan.sizes, on_cpu.matrices[id].type);
        }
        plan.sizes.cover(candidate.shapes, candidate.experts, plan.step_rows, plan.step_rows * candidate.used);
    }
    const size_t largest = std::max({plan.sizes.chunk, plan.sizes.inputs, plan.sizes.results});
    if (plan.matrices.empty() || largest > std::min(kMostBytes, device.max_allocation)) return {};
    return plan;
}

}  // namespace reprise::split
