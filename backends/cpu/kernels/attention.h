#pragma once

#include "backends/cpu/batch.h"
#include "backends/cpu/kernels/rope.h"

// A layer's slice of a page holds, for each KV head, a plane of keys and then one of values. See pages_f16-inl.h and
// coded_plane.h.
namespace reprise::cpu {

struct AttentionContext {
    const AttentionShape& shape;
    const RopeTable& rope;
    const Batch& batch;
    Workers& workers;
};

ScratchBytes attention_scratch(const AttentionShape& shape, int max_rows);

// Copies the first `tokens` positions of one layer's slice of a page, and zeroes the rest without reading them.
void copy_positions(const AttentionShape& shape, const std::byte* page, int tokens, std::span<std::byte> out);

void store_kv(const StoreKvOp& op, Rows keys, Rows values, const AttentionContext& context);

// The context is summed in spans at fixed positions, which are merged in order, whoever computes them.
void attend(const AttendOp& op, Rows queries, Rows out, const AttentionContext& context);

}  // namespace reprise::cpu
