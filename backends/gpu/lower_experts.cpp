// The launches of routed experts.
#include <utility>

#include "backends/gpu/kernels/experts.h"
#include "backends/gpu/lowering.h"

namespace reprise::gpu {

void Lowering::add(const ExpertsOp& op) {
    const Weights& weights = model_.weights;
    const ExpertBuffers buffers = model_.workspace.experts();
    const int experts = width(op.scores);
    MatmulJob up = job_for(value(op.in), width(op.in), &op.norm);
    up.products = {{weights[op.up], weights[op.gate], buffers.inner}};
    up.routing = Routing{buffers.up_tiles, experts, op.used, bucket_};
    const MatmulJob down{.pass = buffers.seat_pass,
                         .bucket = bucket_ * op.used,
                         .in = buffers.inner,
                         .cols = weights[op.down].cols,
                         .products = {{weights[op.down], {}, buffers.results}},
                         .scratch = model_.workspace.scratch(),
                         .routing = Routing{buffers.down_tiles, experts, op.used, bucket_}};
    const auto tiles_of = [&](const MatmulJob& job) {
        const int rows = matmuls().tile_rows(job);
        return TileList{job.tile_source(), job.tiles(rows), rows};
    };
    const auto* shared = peek<GatedAddOp>();
    const bool adds_shared = shared != nullptr && shared->out == op.out && shared->in != op.out &&
                             shared->gate != op.out && width(shared->gate) == 1;
    if (adds_shared) ops_ = ops_.subspan(1);
    const ExpertsParams params{.pass = pass_,
                               .scores = value(op.scores),
                               .seat_pass = buffers.seat_pass,
                               .choices = buffers.choices,
                               .sources = buffers.sources,
                               .up = tiles_of(up),
                               .down = tiles_of(down),
                               .results = buffers.results,
                               .target = value(op.out),
                               .shared_results = adds_shared ? value(shared->in) : 0,
                               .shared_gates = adds_shared ? value(shared->gate) : 0,
                               .experts = experts,
                               .used = op.used,
                               .width = width(op.out),
                               .alone = bucket_ == 1};

    const size_t start = launches_.size();
    const bool overlaps = std::exchange(overlap_matmuls_, false);
    const MatrixUnits* units = model_.matrix_units;
    if (bucket_ == 1 && units != nullptr && units->experts_of_one_row(up, down, params, launches_)) {
        launches_[start].overlaps = overlaps;
        return;
    }
    launches_.emplace_back("experts_route", Grid{bucket_}, params).overlaps = overlaps;
    if (bucket_ > 1) launches_.emplace_back("experts_group", Grid{}, params);
    const size_t first = launches_.size();
    matmuls().add({&up, 1}, launches_);
    // A launch that reads no weights only rounds the input, and needs no tiles.
    launches_[first].overlaps = bucket_ > 1 && launches_[first].bytes == 0;
    matmuls().add({&down, 1}, launches_);
    launches_.emplace_back("experts_add", quads_of_rows(op.out), params);
}

void Lowering::add(const GatedAddOp& op) {
    launches_.emplace_back(
        "gated_add", quads_of_rows(op.out),
        GatedAddParams{pass_, value(op.in), value(op.gate), value(op.out), width(op.out), width(op.gate)});
}

}  // namespace reprise::gpu
