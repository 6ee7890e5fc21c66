#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "backends/backend.h"
#include "backends/shapes.h"

namespace reprise {

struct Program;

// A buffer with one vector of floats for each row of a step.
using ValueId = int;
using MatrixId = int;

// A size of an op that its kernels restrict.
struct SizeLimit {
    std::string what;  // as an error names it
    int size = 0;
    int multiple = 1;
    int most_on_gpu = INT_MAX;
    int most = INT_MAX;  // on any device
};

// All that the code around the kernels knows of an op. Each op gives it once, in its describe().
struct OpInfo {
    std::vector<ValueId> reads;  // with any value that it adds to, or fills only in part
    std::vector<ValueId> writes;
    std::vector<MatrixId> matrices;
    std::vector<std::span<const float>> vectors;  // learned; on a GPU they lie one after another, in this order
    size_t state_floats = 0;
    size_t record_floats = 0;
    size_t page_bytes = 0;
    bool writes_page = false;
    std::vector<SizeLimit> limits;
};

// weight * x / sqrt(mean(x^2) + epsilon)
struct RmsNorm {
    std::vector<float> weight;
    float epsilon = 0;
};

// weight * (x - mean(x)) / sqrt(variance(x) + epsilon) + bias
struct LayerNorm {
    std::vector<float> weight;
    std::vector<float> bias;
    float epsilon = 0;
};

// Where a recurrent op keeps its part of every state and of every record, in floats. append() sets it.
struct RecurrentSlice {
    size_t state = 0;
    size_t record = 0;

    [[nodiscard]] size_t in(Pool pool) const { return pool == Pool::kState ? state : record; }
};

// Where an attention layer keeps its part of every page, in bytes. It is AttentionShape::slice_bytes() long.
struct PageSlice {
    size_t offset = 0;
};

// out = the row's vector if it has one, and otherwise table[token]
struct EmbedOp {
    MatrixId table;
    ValueId out;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// out[column...] = norm(in)
struct NormOp {
    ValueId in;
    RmsNorm norm;
    ValueId out;
    int column = 0;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// out = norm(in)
struct LayerNormOp {
    ValueId in;
    LayerNorm norm;
    ValueId out;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

enum class Activation : uint8_t { kNone, kTanh, kSigmoid, kSquaredRelu };

// activation(weights * x), or weights * x times silu(gate * x) if there is a gate.
struct Projection {
    MatrixId weights;
    std::optional<MatrixId> gate;
    ValueId out;
    Activation activation = Activation::kNone;
};

inline constexpr int kMaxProjections = 4;

// Several projections of one input, each stored in its output or added to it.
struct MatmulOp {
    ValueId in;
    std::optional<RmsNorm> norm;
    std::vector<Projection> projections;
    bool accumulate = false;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// out += in * sigmoid(gate). A gate of width 1 serves the whole vector.
struct GatedAddOp {
    ValueId in;
    ValueId gate;
    ValueId out;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// With u = norm(in): out += share * down * (silu(gate * u) * (up * u)) for each of the `used` experts with the highest
// scores. Their shares are the softmax of those scores, and the lower expert wins a tie. `out` may be `in`.
// Each matrix holds the rows of one expert after another, and `scores` is as wide as there are experts.
struct ExpertsOp {
    ValueId in;
    RmsNorm norm;
    ValueId scores;
    int used = 0;
    MatrixId gate;
    MatrixId up;
    MatrixId down;
    ValueId out;

    [[nodiscard]] OpInfo describe(const Program& program) const;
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
    ValueId out;
    RecurrentSlice slice;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// out = the previous position's `in`, or zeros at position 0. State and record are one such vector.
struct ShiftOp {
    ValueId in;
    ValueId out;
    RecurrentSlice slice;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// out = in + share * (previous - in)
struct Mix {
    std::vector<float> share;
    ValueId out;
};

inline constexpr int kMaxMixes = 6;

// RWKV's token shift: blends of `in` with what a ShiftOp would give for it, and with the same state and record.
struct MixOp {
    ValueId in;
    std::vector<Mix> mixes;
    RecurrentSlice slice;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// RWKV-4's average of past values, for each channel, with weight e^(key + age * decay), and e^(key + bonus) for the
// current one. out = sigmoid(receptance) * average.
// State: the numerator, the denominator, and the logarithm of a factor that was divided out of both. The denominator is
// at least 1 after any token, so zero marks position 0. Record: key and value.
struct Wkv4Op {
    ValueId receptance;
    ValueId key;
    ValueId value;
    std::vector<float> decay;  // negative
    std::vector<float> bonus;
    ValueId out;
    RecurrentSlice slice;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// value += (first - value) * sigmoid(share + share_bias)
struct ValueResidual {
    ValueId first;
    ValueId share;
    std::vector<float> share_bias;
};

// The learned vectors of an RWKV-7 layer, each as wide as the model.
struct Wkv7Weights {
    std::vector<float> decay_bias;
    std::vector<float> rate_bias;
    std::vector<float> removal_scale;
    std::vector<float> rate_share;
    std::vector<float> bonus;
    LayerNorm norm;  // its mean and variance are those of each head
};

// RWKV-7's mixer between its projections. For each head, with a matrix S[value, key]:
//   w = exp(-e^-0.5 * sigmoid(decay + decay_bias))      a = sigmoid(rate + rate_bias)
//   n = key * removal_scale, over max(its length, 1e-12)      k = key * (1 + (a - 1) * rate_share)
//   S = S diag(w) - (S n) (n * a)^T + value k^T
//   out = (norm(S receptance) + sum(receptance * k * bonus) * value) * gate
// State: each head's matrix. Record: key, value with its residual, decay and rate.
struct Wkv7Op {
    ValueId receptance;
    ValueId key;
    ValueId value;
    ValueId decay;
    ValueId rate;
    ValueId gate;
    std::optional<ValueResidual> residual;
    int head_size = 0;
    Wkv7Weights weights;
    ValueId out;
    RecurrentSlice slice;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// Writes each row's rope(norm(keys)) and values to its page.
struct StoreKvOp {
    ValueId keys;
    ValueId values;
    std::optional<RmsNorm> key_norm;
    AttentionShape shape;
    PageSlice slice;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// Causal attention of rope(norm(queries)) over the stored positions from `first_position` on.
// If gated, each head of `queries` is followed by a vector whose sigmoid scales that head's output.
struct AttendOp {
    ValueId queries;
    std::optional<RmsNorm> query_norm;
    bool gated = false;
    int first_position = 0;
    AttentionShape shape;
    PageSlice slice;
    ValueId out;

    [[nodiscard]] OpInfo describe(const Program& program) const;
};

// Adding one here fails the build until it has a describe(), a CPU kernel, a GPU lowering and a plain twin.
using Op = std::variant<EmbedOp, NormOp, LayerNormOp, MatmulOp, GatedAddOp, ExpertsOp, DeltaRuleOp, ShiftOp, MixOp,
                        Wkv4Op, Wkv7Op, StoreKvOp, AttendOp>;

}  // namespace reprise
