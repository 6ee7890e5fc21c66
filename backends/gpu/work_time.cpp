#include "backends/gpu/work_time.h"

#include <algorithm>

#include "backends/gpu/recurrence_path.h"

namespace reprise::gpu {
namespace {

// Work is counted in multiply-adds. This many a second is about a tenth of the peak of an old AMD compute unit.
constexpr double kMultiprocessorRate = 12.5e9;
// A byte of memory, and a step of one cell of a recurrent state.
constexpr double kByteWork = 2;
constexpr double kCellWork = 8;

double seconds_for(const DeviceInfo& device, double work) {
    if (device.watchdog_seconds == 0) return 0;
    // Intel's drivers give no count.
    const int least = device.type == DeviceType::kDiscrete ? 16 : device.has_matrix_units ? 8 : 2;
    return work / (kMultiprocessorRate * (device.multiprocessors > 0 ? device.multiprocessors : least));
}

// Each of `rows` meets the fraction `share` of the matrix.
double product_work(const DeviceMatrix& matrix, int rows, double share = 1) {
    return share * rows * matrix.rows * matrix.cols +
           kByteWork * std::min(1.0, share * rows) * static_cast<double>(bytes_of(matrix));
}

}  // namespace

double slowest_seconds(const LoadedProgram& model, std::span<const Op> ops, const PassPlan& pass, int bucket) {
    if (model.device.watchdog_seconds == 0) return 0;
    double positions = 0;
    for (const Row& row : pass.rows) positions += row.position + 1;
    const int steps = recurrence_load(pass).steps;

    const Weights& weights = model.weights;
    double work = 0;
    for (const Op& op : ops) {
        if (const auto* matmul = std::get_if<MatmulOp>(&op)) {
            for (const Projection& projection : matmul->projections) {
                work += product_work(weights[projection.weights], bucket);
                if (projection.gate) work += product_work(weights[*projection.gate], bucket);
            }
        } else if (const auto* experts = std::get_if<ExpertsOp>(&op)) {
            const double share = experts->used / static_cast<double>(model.program.width(experts->scores));
            for (const MatrixId id : {experts->gate, experts->up, experts->down}) {
                work += product_work(weights[id], bucket, share);
            }
        } else if (const auto* attend = std::get_if<AttendOp>(&op)) {
            const AttentionShape& shape = attend->shape;
            work += positions * (2.0 * shape.heads * shape.head_size +
                                 kByteWork * static_cast<double>(shape.slice_bytes()) / kPageTokens);
        } else if (const auto* delta = std::get_if<DeltaRuleOp>(&op)) {
            work += kCellWork * steps * delta->shape.key_size * static_cast<double>(model.program.width(delta->out));
        } else if (const auto* wkv = std::get_if<Wkv7Op>(&op)) {
            work += kCellWork * steps * wkv->head_size * static_cast<double>(model.program.width(wkv->out));
        }
    }
    return seconds_for(model.device, work);
}

double slowest_logits_seconds(const LoadedProgram& model, int bucket) {
    return seconds_for(model.device, product_work(model.weights[model.program.head], bucket));
}

}  // namespace reprise::gpu
