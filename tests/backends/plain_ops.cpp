#include "tests/backends/plain_ops.h"
#include "backends/weights/half.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "backends/cpu/input_format.h"
#include "tests/backends/support.h"

namespace reprise::test {
namespace {

using Vector = std::vector<double>;
using Series = std::vector<Vector>;  // by position

double sigmoid(double x) {
    return 1 / (1 + std::exp(-x));
}

Vector slice(const Vector& x, int start, int size) {
    return {x.begin() + start, x.begin() + start + size};
}

double dot(const Vector& a, const Vector& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector normed(Vector x, const std::optional<RmsNorm>& norm) {
    if (!norm) return x;
    const double length = std::sqrt(dot(x, x) / x.size() + norm->epsilon);
    for (size_t i = 0; i < x.size(); ++i) x[i] *= norm->weight[i] / length;
    return x;
}

// Normalises one head, whose weights begin at `start`.
Vector layer_normed(Vector x, const LayerNorm& norm, size_t start = 0) {
    const double mean = std::reduce(x.begin(), x.end()) / x.size();
    for (double& value : x) value -= mean;
    const double spread = std::sqrt(dot(x, x) / x.size() + norm.epsilon);
    for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] / spread * norm.weight[start + i] + norm.bias[start + i];
    return x;
}

double activated(double x, Activation activation) {
    switch (activation) {
        case Activation::kTanh: return std::tanh(x);
        case Activation::kSigmoid: return sigmoid(x);
        case Activation::kSquaredRelu: return x > 0 ? x * x : 0;
        default: return x;
    }
}

Vector unit(Vector x) {
    const double length = std::sqrt(dot(x, x) + 1e-6);
    for (double& value : x) value /= length;
    return x;
}

Vector to_halves(Vector x) {
    for (double& value : x) value = widen(to_float16(static_cast<float>(value)));
    return x;
}

// By the definition of the matrix, for each block.
Vector hadamard(const Vector& x) {
    const size_t block = size_t{1} << std::countr_zero(x.size());
    Vector out(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
        for (size_t j = 0; j < block; ++j)
            out[i] += (std::popcount(i & j) % 2 == 0 ? 1 : -1) * x[i / block * block + j];
        out[i] /= std::sqrt(block);
    }
    return out;
}

// A key or a value as it comes back from a page.
Vector as_stored(const Vector& x, KvType type) {
    if (type == KvType::kF16) return to_halves(x);
    if (type == KvType::kQ16) return x;  // its rounding must be too small to matter
    Vector turned = hadamard(x);
    double scale = 0;
    for (const double value : turned) scale = std::max(scale, std::abs(value) / 127);
    for (double& value : turned) value = scale == 0 ? 0 : std::nearbyint(value / scale) * scale;
    return hadamard(turned);
}

Vector log_softmax(Vector x) {
    const double top = std::ranges::max(x);
    double mass = 0;
    for (const double value : x) mass += std::exp(value - top);
    for (double& value : x) value -= top + std::log(mass);
    return x;
}

struct Plain {
    const Program& program;
    const PlainInput& input;
    int input_block;
    int length = static_cast<int>(input.tokens.size());
    std::vector<Series> values;
    std::map<size_t, std::pair<Series, Series>> stored;  // keys and values, head after head, by page slice

    [[nodiscard]] Series multiply(MatrixId id, const Series& in) const {
        const Matrix& matrix = program.matrices[id];
        const std::vector<float> weights = values_of(matrix);
        const int block = input_block == kWeightsBlock ? info_of(matrix.type).block_values : input_block;
        const bool leaves_room = input_block == kWeightsBlock && cpu::suits_winograd(layout_of(matrix.type));
        Series out(in.size(), Vector(matrix.rows));
        for (size_t t = 0; t < in.size(); ++t) {
            const Vector x = block > 1 && is_quantized(matrix.type)
                                 ? as_multiplied(std::vector<float>(in[t].begin(), in[t].end()).data(), matrix.cols,
                                                 block, leaves_room ? 120 : 127)
                                 : in[t];
            for (int i = 0; i < matrix.rows; ++i) {
                out[t][i] = std::inner_product(x.begin(), x.end(), &weights[i * matrix.cols], 0.0);
            }
        }
        return out;
    }

    [[nodiscard]] Vector rotated(Vector x, const AttentionShape& shape, int t) const {
        const int position = input.rope_positions.empty() ? t : input.rope_positions[t];
        const size_t pairs = shape.rope_frequencies.size();
        for (size_t i = 0; i < pairs; ++i) {
            const double angle = static_cast<float>(position) * shape.rope_frequencies[i];
            double& a = x[shape.rope_pairs == RopePairs::kHalves ? i : 2 * i];
            double& b = x[shape.rope_pairs == RopePairs::kHalves ? i + pairs : 2 * i + 1];
            std::tie(a, b) =
                std::pair(a * std::cos(angle) - b * std::sin(angle), a * std::sin(angle) + b * std::cos(angle));
        }
        return x;
    }

    void operator()(const EmbedOp& op) {
        const std::vector<float> table = values_of(program.matrices[op.table]);
        const int width = program.value_widths[op.out];
        for (int t = 0; t < length; ++t) {
            const bool is_vector = !input.vectors.empty() && !input.vectors[t].empty();
            std::copy_n(is_vector ? input.vectors[t].data() : &table[input.tokens[t] * width], width,
                        values[op.out][t].begin());
        }
    }

    void operator()(const NormOp& op) {
        for (int t = 0; t < length; ++t)
            std::ranges::copy(normed(values[op.in][t], op.norm), &values[op.out][t][op.column]);
    }

    void operator()(const MatmulOp& op) {
        Series in = values[op.in];
        for (Vector& x : in) x = normed(x, op.norm);
        for (const Projection& projection : op.projections) {
            const Series product = multiply(projection.weights, in);
            const Series gate = projection.gate ? multiply(*projection.gate, in) : Series();
            for (int t = 0; t < length; ++t) {
                for (size_t i = 0; i < product[t].size(); ++i) {
                    double& out = values[projection.out][t][i];
                    out = (op.accumulate ? out : 0) + activated(product[t][i], projection.activation) *
                                                          (gate.empty() ? 1 : gate[t][i] * sigmoid(gate[t][i]));
                }
            }
        }
    }

    void operator()(const LayerNormOp& op) {
        for (int t = 0; t < length; ++t) values[op.out][t] = layer_normed(values[op.in][t], op.norm);
    }

    void operator()(const GatedAddOp& op) {
        for (int t = 0; t < length; ++t) {
            const Vector& gate = values[op.gate][t];
            Vector& out = values[op.out][t];
            for (size_t i = 0; i < out.size(); ++i) out[i] += values[op.in][t][i] * sigmoid(gate[i % gate.size()]);
        }
    }

    void operator()(const ExpertsOp& op) {
        const int size = program.matrices[op.down].cols;
        const int width = program.value_widths[op.out];
        Series in = values[op.in];
        for (Vector& x : in) x = normed(x, op.norm);
        const Series gates = multiply(op.gate, in);
        const Series ups = multiply(op.up, in);
        std::vector<std::vector<int>> chosen;
        Series inner;
        for (int t = 0; t < length; ++t) {
            std::vector<int>& experts = chosen.emplace_back(program.value_widths[op.scores]);
            std::iota(experts.begin(), experts.end(), 0);
            std::ranges::stable_sort(experts, std::greater(), [&](int e) { return values[op.scores][t][e]; });
            experts.resize(op.used);
            for (const int expert : experts) {
                Vector& x = inner.emplace_back(slice(gates[t], expert * size, size));
                for (int i = 0; i < size; ++i) x[i] *= sigmoid(x[i]) * ups[t][expert * size + i];
            }
        }
        const Series downs = multiply(op.down, inner);
        for (int t = 0; t < length; ++t) {
            Vector shares;
            for (const int expert : chosen[t]) shares.push_back(values[op.scores][t][expert]);
            shares = log_softmax(shares);
            for (int rank = 0; rank < op.used; ++rank) {
                const double* down = &downs[t * op.used + rank][chosen[t][rank] * width];
                for (int i = 0; i < width; ++i) values[op.out][t][i] += std::exp(shares[rank]) * down[i];
            }
        }
    }

    [[nodiscard]] Vector convolved(const DeltaRuleOp& op, int t) const {
        const int channels = op.shape.conv_channels();
        Vector c(channels);
        for (int i = 0; i < channels; ++i) {
            for (int tap = 0; tap < op.shape.conv_taps; ++tap) {
                const int source = t - (op.shape.conv_taps - 1) + tap;
                if (source >= 0) c[i] += op.weights.conv[tap * channels + i] * values[op.qkv][source][i];
            }
            c[i] *= sigmoid(c[i]);
        }
        return c;
    }

    void operator()(const DeltaRuleOp& op) {
        const auto [key_heads, value_heads, key_size, value_size, taps, order] = op.shape;
        std::vector<Series> states(value_heads, Series(value_size, Vector(key_size)));
        for (int t = 0; t < length; ++t) {
            const Vector c = convolved(op, t);
            for (int head = 0; head < value_heads; ++head) {
                const int key_head = order == HeadOrder::kGrouped ? head / (value_heads / key_heads) : head % key_heads;
                const Vector query = unit(slice(c, key_head * key_size, key_size));
                const Vector key = unit(slice(c, (key_heads + key_head) * key_size, key_size));
                const double softplus = std::log1p(std::exp(values[op.decay][t][head] + op.weights.decay_bias[head]));
                const double decay = std::exp(op.weights.decay_rate[head] * softplus);
                Vector out = slice(c, 2 * key_heads * key_size + head * value_size, value_size);
                for (int j = 0; j < value_size; ++j) {
                    Vector& column = states[head][j];
                    for (double& cell : column) cell *= decay;
                    const double error = sigmoid(values[op.strength][t][head]) * (out[j] - dot(column, key));
                    for (int i = 0; i < key_size; ++i) column[i] += key[i] * error;
                    out[j] = dot(column, query) / std::sqrt(key_size);
                }
                out = normed(out, op.weights.norm);
                for (int j = 0; j < value_size; ++j) {
                    const double gate = values[op.gate][t][head * value_size + j];
                    values[op.out][t][head * value_size + j] = out[j] * gate * sigmoid(gate);
                }
            }
        }
    }

    void operator()(const ShiftOp& op) {
        std::ranges::fill(values[op.out][0], 0);
        for (int t = 1; t < length; ++t) values[op.out][t] = values[op.in][t - 1];
    }

    void operator()(const MixOp& op) {
        const Series& in = values[op.in];
        for (const Mix& mix : op.mixes) {
            for (int t = 0; t < length; ++t) {
                for (size_t i = 0; i < mix.share.size(); ++i)
                    values[mix.out][t][i] = std::lerp(in[t][i], t > 0 ? in[t - 1][i] : 0, double{mix.share[i]});
            }
        }
    }

    // The sums as defined: doubles hold what overflows a float.
    void operator()(const Wkv4Op& op) {
        for (size_t i = 0; i < op.decay.size(); ++i) {
            double numerator = 0;
            double denominator = 0;
            for (int t = 0; t < length; ++t) {
                const double value = values[op.value][t][i];
                const double weight = std::exp(values[op.key][t][i]);
                const double now = weight * std::exp(double{op.bonus[i]});
                values[op.out][t][i] =
                    sigmoid(values[op.receptance][t][i]) * (numerator + now * value) / (denominator + now);
                numerator = std::exp(double{op.decay[i]}) * numerator + weight * value;
                denominator = std::exp(double{op.decay[i]}) * denominator + weight;
            }
        }
    }

    void wkv7_head(const Wkv7Op& op, int start) {
        const int size = op.head_size;
        Series state(size, Vector(size));
        for (int t = 0; t < length; ++t) {
            const auto part = [&](ValueId id) { return slice(values[id][t], start, size); };
            const Vector receptance = part(op.receptance);
            Vector key = part(op.key);
            Vector value = part(op.value);
            Vector decay = part(op.decay);
            Vector rate = part(op.rate);
            Vector removal(size);
            double bonus = 0;
            for (int i = 0, at = start; i < size; ++i, ++at) {
                if (const auto& residual = op.residual) {
                    value[i] = std::lerp(value[i], values[residual->first][t][at],
                                         sigmoid(values[residual->share][t][at] + residual->share_bias[at]));
                }
                decay[i] = std::exp(-std::exp(-0.5) * sigmoid(decay[i] + op.weights.decay_bias[at]));
                rate[i] = sigmoid(rate[i] + op.weights.rate_bias[at]);
                removal[i] = key[i] * op.weights.removal_scale[at];
                key[i] *= 1 + (rate[i] - 1) * op.weights.rate_share[at];
                bonus += receptance[i] * key[i] * op.weights.bonus[at];
            }
            const double removal_length = std::max(std::sqrt(dot(removal, removal)), 1e-12);
            for (double& x : removal) x /= removal_length;
            Vector out(size);
            for (int j = 0; j < size; ++j) {
                const double recalled = dot(state[j], removal);
                for (int i = 0; i < size; ++i)
                    state[j][i] = state[j][i] * decay[i] - recalled * removal[i] * rate[i] + value[j] * key[i];
                out[j] = dot(state[j], receptance);
            }
            out = layer_normed(out, op.weights.norm, start);
            for (int j = 0; j < size; ++j)
                values[op.out][t][start + j] = (out[j] + bonus * value[j]) * values[op.gate][t][start + j];
        }
    }

    void operator()(const Wkv7Op& op) {
        for (int start = 0; start < program.value_widths[op.out]; start += op.head_size) wkv7_head(op, start);
    }

    void operator()(const StoreKvOp& op) {
        const int size = op.shape.head_size;
        const KvType type = op.shape.kv_type;
        auto& [keys, vectors] = stored[op.slice.offset];
        for (int head = 0; head < op.shape.kv_heads; ++head) {
            for (int t = 0; t < length; ++t) {
                keys.push_back(as_stored(
                    rotated(normed(slice(values[op.keys][t], head * size, size), op.key_norm), op.shape, t), type));
                vectors.push_back(as_stored(slice(values[op.values][t], head * size, size), type));
            }
        }
    }

    void operator()(const AttendOp& op) {
        const AttentionShape& shape = op.shape;
        const int size = shape.head_size;
        const auto& [keys, vectors] = stored[op.slice.offset];
        for (int t = 0; t < length; ++t) {
            std::ranges::fill(values[op.out][t], 0);
            for (int head = 0; head < shape.heads && t >= op.first_position; ++head) {
                const int start = head * size * (op.gated ? 2 : 1);
                const int first = head / (shape.heads / shape.kv_heads) * length + op.first_position;
                const Vector query =
                    rotated(normed(slice(values[op.queries][t], start, size), op.query_norm), shape, t);
                Vector scores;
                for (int s = 0; s <= t - op.first_position; ++s)
                    scores.push_back(dot(query, keys[first + s]) / std::sqrt(size));
                scores = log_softmax(scores);
                double* out = &values[op.out][t][head * size];
                for (size_t s = 0; s < scores.size(); ++s) {
                    const double weight = std::exp(scores[s]);
                    for (int i = 0; i < size; ++i) out[i] += weight * vectors[first + s][i];
                }
                for (int i = 0; i < size && op.gated; ++i) out[i] *= sigmoid(values[op.queries][t][start + size + i]);
            }
        }
    }
};

}  // namespace

PlainOutput plain_run(const Program& program, const PlainInput& input, int input_block) {
    Plain plain{program, input, input_block};
    for (const int width : program.value_widths) plain.values.emplace_back(input.tokens.size(), Vector(width));
    for (const Op& op : program.ops) std::visit(plain, op);
    Series logprobs = plain.multiply(program.head, plain.values[program.hidden]);
    for (Vector& row : logprobs) row = log_softmax(row);
    return {plain.values[program.hidden], logprobs};
}

std::vector<std::vector<double>> plain_logprobs(const Program& program, std::span<const Token> tokens,
                                                int input_block) {
    return plain_run(program, {tokens}, input_block).logprobs;
}

}  // namespace reprise::test
