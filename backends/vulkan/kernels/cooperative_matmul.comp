// Several products of one input, for TOKENS rows or fewer, on cooperative matrices. With one row, each workgroup rounds
// the input itself, which saves a launch.
//
// A workgroup takes WEIGHT_ROWS rows of weights, half of them from the gate if there is one. In each step, every thread
// unpacks one group into shared memory, so the fewer the rows, the more columns a step has. A product is always the sum
// of two chains, over the even groups and over the odd. With few tokens those have waves of their own.
#define EXPERTS
#if defined(LOWBIT) && TOKENS == 1
#define KNOWN_FORMATS
#endif
#include "backends/vulkan/kernels/cooperative.glsl"
#include "backends/gpu/kernels/maths.inc"
#include "backends/gpu/kernels/weights.inc"
#include "backends/gpu/kernels/halves.inc"
#include "backends/gpu/kernels/weight_halves.inc"
#define TILE_ROWS TOKENS
#include "backends/gpu/kernels/tile.inc"

const int kStepGroups = 256 / WEIGHT_ROWS;
const int kStepEights = 4 * kStepGroups;

// Lines of halves with a gap that spares the banks: the weights, then the input. At the end, sums by the token.
const int kLine = kStepEights + 1;
const int kSumsLine = WEIGHT_ROWS / 4;
const int kStoredTokens = 32;  // at a time
shared uvec4 lines[(WEIGHT_ROWS + TOKENS) * kLine];

// The first 16 columns of each group, and then the rest: threads then write nearer to each other.
int spot_of(int eight) { return (eight & 2) * kStepGroups + (eight >> 2) * 2 + (eight & 1); }

// A wave has kDown x kAcross matrices of sums in each of its chains. With few tokens, some waves have none.
#if TOKENS == 64
const int kChains = 2;
const int kDown = 2;
#else
const int kChains = 1;
const int kDown = 1;
#endif
const int kWavesDown = WEIGHT_ROWS / M / kDown;
const int kWavesAlong = 2 / kChains;
const int kAcross = TOKENS == 64 ? TOKENS / N * kWavesDown / kWaves : 1;
SUMS sums[kChains][kDown][kAcross];

// Workgroups differ in which waves those are, so that all of a processor's matrix units are used.
int wave_rank() { return (WAVE + GROUP_Y * kWavesAlong * kWavesDown) & (kWaves - 1); }
int wave_chain() { return wave_rank() % kWavesAlong; }
int wave_row() { return wave_rank() / kWavesAlong % kWavesDown * kDown * M; }
int wave_token() { return wave_rank() / kWavesAlong / kWavesDown * kAcross * N; }

// A thread's share of a step's input. With one row that is a pair of columns, and their norm's weights.
#if TOKENS == 1
InputRow input_row;
#define Inputs vec4

Inputs load_inputs(MatmulParams job, RowTile tile, int first_group) {
    int column = min(32 * first_group + THREAD / 2 * 4, job.cols - 4) + (THREAD & 1);
    Address norm = job.norm != 0 ? job.norm : input_row.values;
    return vec4(load_float(input_row.values, column), load_float(input_row.values, column + 2), load_float(norm, column),
                load_float(norm, column + 2));
}

void stage_inputs(Inputs inputs) {
    vec2 pair = (input_row.norm != 0 ? inputs.xy * inputs.zw : inputs.xy) * input_row.scale;
    lines[WEIGHT_ROWS * kLine + spot_of(THREAD / 4)][THREAD & 3] = pack_halves(pair.x, pair.y);
}
#else
#define Inputs uvec4[2]

Inputs load_inputs(MatmulParams job, RowTile tile, int first_group) {
    Inputs inputs;
    int eight = min(4 * first_group + THREAD % kStepEights, job.cols / 8 - 1);
    UNROLL for (int i = 0; i < 2; ++i) {
        int token = min(THREAD / kStepEights + i * (TOKENS / 2), tile.count - 1);
        inputs[i] = load_uvec4(offset_by(job.source, source_row(tile, token), 2 * padded(job.cols)), eight);
    }
    return inputs;
}

void stage_inputs(Inputs inputs) {
    UNROLL for (int i = 0; i < 2; ++i) {
        lines[(WEIGHT_ROWS + THREAD / kStepEights + i * (TOKENS / 2)) * kLine + spot_of(THREAD % kStepEights)] = inputs[i];
    }
}
#endif

// A wave with one matrix of sums asks for a whole group's operands first, so that it waits for shared memory once.
const int kSlices = TOKENS == 64 ? 1 : 32 / K;

void multiply_group(int group, int chain) {
    KEEP_ROLLED for (int first = 0; first < 32 / K; first += kSlices) {
        LEFT weights[kSlices][kDown];
        RIGHT inputs[kSlices][kAcross];
        UNROLL for (int k = 0; k < kSlices; ++k) {
            int spot = spot_of(4 * group + (first + k) * K / 8);
            UNROLL for (int i = 0; i < kDown; ++i) {
                coopMatLoad(weights[k][i], lines, (wave_row() + i * M) * kLine + spot, kLine, BY_ROWS);
            }
            UNROLL for (int j = 0; j < kAcross; ++j) {
                // One row serves as every column.
                coopMatLoad(inputs[k][j], lines, (WEIGHT_ROWS + wave_token() + j * N) * kLine + spot,
                            TOKENS == 1 ? 0 : kLine, BY_COLUMNS);
            }
        }
        UNROLL for (int k = 0; k < kSlices; ++k) {
            UNROLL for (int i = 0; i < kDown * kAcross; ++i) {
                sums[chain][i / kAcross][i % kAcross] = coopMatMulAdd(weights[k][i / kAcross], inputs[k][i % kAcross],
                                                                      sums[chain][i / kAcross][i % kAcross]);
            }
        }
    }
}

void multiply_step(int groups) {
#if TOKENS == 64
    multiply_group(0, 0);
    if (groups > 1) multiply_group(1, 1);
#else
    KEEP_ROLLED for (int group = wave_chain(); group < groups; group += 2) multiply_group(group, 0);
#endif
}

void multiply(int type, MatmulParams job, RowTile tile, Block block) {
    int rows = block.product.rows;
    int groups = job.cols / 32;
    int line = THREAD / kStepGroups;
    int own_rows = block.gated ? WEIGHT_ROWS / 2 : WEIGHT_ROWS;
    Planes planes = planes_for(type, line < own_rows ? block.product.weights : block.gate, block.product.format,
                               tile.experts * rows, job.cols);
    // Past the edges the last row or group is read again, and is not used. A load in a branch would be waited for at
    // once.
    int start = (tile.expert * rows + min(block.index * own_rows + (line & own_rows - 1), rows - 1)) * groups;
    int index = start + min(THREAD % kStepGroups, groups - 1);
    RawWeights raw = load_weights(type, planes, index);
    Inputs inputs = load_inputs(job, tile, 0);
    KEEP_ROLLED for (int first = 0; first < groups; first += kStepGroups) {
        Unpacked weights = unpack_weights(type, planes, raw, index);
        barrier();
        UNROLL for (int part = 0; part < 4; ++part) {
            lines[line * kLine + spot_of(THREAD % kStepGroups * 4 + part)] = eight_of(type, weights, part);
        }
        stage_inputs(inputs);
        index = start + min(first + kStepGroups + THREAD % kStepGroups, groups - 1);
        raw = load_weights(type, planes, index);
        inputs = load_inputs(job, tile, first + kStepGroups);
        barrier();
        if (wave_token() < tile.count) multiply_step(min(kStepGroups, groups - first));
    }
}

vec4 stored_quad(int token, int quad) {
    vec4 first = as_floats(lines[token * kSumsLine + quad]);
    return kChains == 2 ? first : first + as_floats(lines[(kStoredTokens + token) * kSumsLine + quad]);
}

void store_sums(MatmulParams job, RowTile tile, Block block) {
    int rows = block.product.rows;
    int own_rows = block.gated ? WEIGHT_ROWS / 2 : WEIGHT_ROWS;
    for (int first = 0; first < tile.count; first += kStoredTokens) {
        barrier();
        UNROLL for (int j = 0; j < kAcross; ++j) {
            int token = wave_token() + j * N - first;
            if (token < 0 || token >= min(kStoredTokens, tile.count - first)) continue;
            UNROLL for (int i = 0; i < kDown; ++i) {
                SUMS own = sums[0][i][j];
                if (kChains == 2) own += sums[kChains - 1][i][j];
                int at = (wave_chain() * kStoredTokens + token) * kSumsLine + (wave_row() + i * M) / 4;
                coopMatStore(own, lines, at, kSumsLine, BY_COLUMNS);
            }
        }
        barrier();
        int quad = THREAD & own_rows / 4 - 1;
        int row = block.index * own_rows + 4 * quad;
        int teams = block.gated ? 2048 / WEIGHT_ROWS : 1024 / WEIGHT_ROWS;
        for (int token = THREAD * teams / 256; token < min(kStoredTokens, tile.count - first) && row < rows; token += teams) {
#if TOKENS == 1
            float factor = input_row.factor;
#else
            float factor = load_float(job.norm, source_row(tile, first + token));
#endif
            int format = block.product.format;
            Address target = row_at(block.product.target, tile.first + first + token, rows);
            vec4 y = stored_quad(token, quad);
            vec4 gate = stored_quad(token, (block.gated ? kSumsLine / 2 : 0) + quad);
            vec4 old = (format & (kGatesOut | kAccumulates)) != 0 ? load_vec4(target, row / 4) : vec4(0.0f);
            UNROLL for (int i = 0; i < 4; ++i) y[i] = over(old[i], finished(y[i], gate[i], factor, format, block.gated), format);
            store_vec4(target, row / 4, y);
        }
    }
}

KERNEL(MatmulParams, 256) {
    RowTile tile = take_tile(p.pass, p.products[0].format);
    if (tile.count <= 0) return;
#if TOKENS == 1
    input_row = measure_row(row_at(p.source, source_row(tile, 0), p.cols), p.norm, p.epsilon, p.cols);
#endif
#ifdef KNOWN_FORMATS
    int codebook_format = 0;
#endif
    for (int index = GROUP_Y;; index += GROUPS_Y) {
        Block block = block_of(p, index, WEIGHT_ROWS);
        if (block.product.rows == 0) break;
        int format = block.product.format & kTypeMask;
        UNROLL for (int i = 0; i < kDown; ++i) {
            UNROLL for (int j = 0; j < kAcross; ++j) sums[0][i][j] = sums[kChains - 1][i][j] = SUMS(0.0f);
        }
#ifdef KNOWN_FORMATS
        if (index_bits(format) != 0 && format != codebook_format) {
            share_codebook(block.product.weights, format);
            codebook_format = format;
        }
#endif
#define MULTIPLY_AS(type) \
    case type: multiply(type, p, tile, block); break;
        switch (format) {
#ifdef KNOWN_FORMATS
            EACH_LOWBIT_FORMAT(MULTIPLY_AS)
#elif !defined(LOWBIT)
            EACH_COMMON_FORMAT(MULTIPLY_AS)
#endif
            EACH_FLOAT_FORMAT(MULTIPLY_AS)
            default: multiply(kAnyQuantized, p, tile, block);
        }
        store_sums(p, tile, block);
    }
}
