#pragma once

#include <span>
#include <vector>

#include "backends/cpu/packed_matrix.h"
#include "backends/system/mapped_memory.h"
#include "backends/system/thread_pool.h"

namespace reprise::cpu {

// A model's matrices, repacked for this CPU's kernels, one after another in the order of their use.
class Weights {
public:
    Weights(std::span<const Matrix> sources, ThreadPool& threads);

    static size_t bytes_for(std::span<const Matrix> sources);

    [[nodiscard]] const PackedMatrix& operator[](size_t id) const { return matrices_[id]; }

private:
    MappedMemory memory_;
    std::vector<PackedMatrix> matrices_;
};

}  // namespace reprise::cpu
