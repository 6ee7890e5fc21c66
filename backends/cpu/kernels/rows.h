#pragma once

#include "backends/cpu/batch.h"
#include "backends/cpu/packed_matrix.h"

// The ops that only move or rescale rows.
namespace reprise::cpu {

void embed(const PackedMatrix& table, Rows out, const Batch& batch, Workers& workers);

void normalize(const RmsNorm& norm, Rows in, Rows out, int rows, Workers& workers);

void shift(RecurrentSlice slice, int width, Rows in, Rows out, const Batch& batch);

// What shift() would give the sequence's first row.
const float* carried(const Recurrence& recurrence);

}  // namespace reprise::cpu
