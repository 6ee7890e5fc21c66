#pragma once

#include <cstddef>
#include <optional>
#include <variant>
#include <vector>

#include "backends/backend.h"
#include "backends/shapes.h"
#include "backends/weights/matrix.h"

namespace reprise {

// A buffer with one vector of floats for each row of a step.
using ValueId = int;
using MatrixId = int;

// weight * x / sqrt(mean(x^2) + epsilon)
struct RmsNorm {
    std::vector<float> weight;
    float epsilon = 0;
};

// Where a recurrent op keeps its part of every state and of every record, in floats.
struct RecurrentSlice {
    size_t state = 0;
    size_t record = 0;
};

// Where an attention layer keeps its part of every page, in 16-bit floats.
struct PageSlice {
    size_t offset = 0;
};

// out = table[token]
struct EmbedOp {
    MatrixId table;
    ValueId out;
};

// out[column...] = norm(in)
struct NormOp {
    ValueId in;
    RmsNorm norm;
    ValueId out;
    int column = 0;
};

// weights * x, times silu(gate * x) if there is a gate.
struct Projection {
    MatrixId weights;
    std::optional<MatrixId> gate;
    ValueId out;
};

// Several projections of one input, each stored in its output or added to it.
struct MatmulOp {
    ValueId in;
    std::optional<RmsNorm> norm;
    std::vector<Projection> projections;
    bool accumulate = false;
};

// The learned vectors of a Gated DeltaNet layer.
struct DeltaWeights {
    std::vector<float> conv;        // [tap, channel]; the last tap meets the current token
    std::vector<float> decay_rate;  // [value head], negative
    std::vector<float> decay_bias;  // [value head]
    RmsNorm norm;                   // [value size]
};

// Gated DeltaNet's mixer between its projections: short convolution, delta rule, and gated norm.
// State: the last taps - 1 rows of qkv, then a key size by value size matrix for each value head.
// Record: the row's qkv, decay and strength.
struct DeltaRuleOp {
    ValueId qkv;
    ValueId gate;
    ValueId decay;
    ValueId strength;
    DeltaShape shape;
    DeltaWeights weights;
    RecurrentSlice slice;
    ValueId out;
};

// out = the previous position's `in`, or zeros at position 0. State and record are one such vector.
struct ShiftOp {
    ValueId in;
    RecurrentSlice slice;
    ValueId out;
};

// Writes each row's rope(norm(keys)) and values to its page.
struct StoreKvOp {
    ValueId keys;
    ValueId values;
    std::optional<RmsNorm> key_norm;
    PageSlice slice;
};

// Causal attention of rope(norm(queries)) over the stored positions from `first_position` on.
// If gated, each head of `queries` is followed by a vector whose sigmoid scales that head's output.
struct AttendOp {
    ValueId queries;
    std::optional<RmsNorm> query_norm;
    bool gated = false;
    int first_position = 0;
    PageSlice slice;
    ValueId out;
};

using Op = std::variant<EmbedOp, NormOp, MatmulOp, DeltaRuleOp, ShiftOp, StoreKvOp, AttendOp>;

// One draft: from `hidden` at the position before a row and the row's token, the ops leave in `hidden` the vector
// from which the output head proposes the next token. The first draft starts from what a ShiftOp keeps in `carry`.
struct DraftHead {
    std::vector<Op> ops;
    ValueId hidden;
    RecurrentSlice carry;
};

// A model as a backend sees it. Logits are `head` times `hidden`.
struct Program {
    std::vector<Matrix> matrices;
    std::vector<int> value_widths;
    AttentionShape attention;
    BufferSizes sizes;
    std::vector<Op> ops;
    ValueId hidden = 0;
    MatrixId head = 0;
    std::optional<DraftHead> draft;
};

}  // namespace reprise
