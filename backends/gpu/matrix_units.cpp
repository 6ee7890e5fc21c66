#include "backends/gpu/matrix_units.h"

namespace reprise::gpu {

bool MatrixUnits::takes(const MatmulJob& job) {
    return job.cols % 32 == 0;
}

bool MatrixUnits::takes(const AttentionShape& shape) {
    return (shape.head_size == 64 || shape.head_size == 128 || shape.head_size == 256) &&
           shape.heads / shape.kv_heads <= kTileQueries;
}

RoundParams round_rows(const MatmulJob& job, int order, std::vector<Launch>& launches) {
    const RoundParams params{.pass = job.pass,
                             .source = job.in,
                             .norm = job.norm,
                             .target = job.scratch,
                             .factors = job.scratch + halves_bytes(job.bucket, job.cols),
                             .epsilon = job.epsilon,
                             .cols = job.cols,
                             .order = order};
    launches.emplace_back("round_rows", Grid{job.bucket}, params);
    return params;
}

}  // namespace reprise::gpu
