#pragma once

#include <optional>
#include <vector>

#include "backends/split/offload.h"
#include "backends/split/schedule.h"

namespace reprise::split {

// The ops of a program that one side can run. Values and matrices keep their ids, but a matrix that the side does not
// hold has no rows. Its slices count from the start of its own part of each buffer.
struct Side {
    Program program;
    std::vector<size_t> ops_before;  // for each op of the whole program, and for its end: how many of these precede it
};

// A program in two. Every state, record and page is the CPU's part and then the GPU's.
struct Cut {
    Program whole;            // the trunk as both sides see it
    std::vector<Site> sites;  // of each of its ops
    Side cpu;
    Side gpu;
    std::optional<MatrixId> table;  // the embedding, if the GPU reads it in host memory
    int expert_layers = 0;          // as the offload says, less what the model does not have
    int whole_layers = 0;

    Cut(Program program, const Offload& offload);
};

}  // namespace reprise::split
