// The parameters of the model's kernels. Rows of floats lie a multiple of four floats apart.
#ifndef REPRISE_GPU_PARAMS_H
#define REPRISE_GPU_PARAMS_H

#include "backends/gpu/kernels/formats.h"
#include "backends/gpu/kernels/step.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

const int kMaxProducts = 4;
const int kMatmulThreads = 256;
const int kMatmulTileRows = 8;
const int kMaxFusedCols = 18432;  // of the one row that a product can round into shared memory
const int kLongCols = 4096;       // from here on 32 threads share a row of weights, and 16 below
const int kPaddedCols = 128;      // the rows that round_rows writes end in zeros, up to a multiple of this

const int kPagePositions = 64;
const int kMaxHeadSize = 256;
const int kAttendHeads = 4;   // that share a workgroup
const int kTileQueries = 64;  // that share a workgroup on matrix units

// A row's context is summed in segments, which are then merged in order. In the portable kernel, page i belongs to
// segment i % kDealtSegments. On matrix units a segment is 4 pages or more: 8 segments double the context.
const int kDealtSegments = 64;
#define FIRST_PAGE_OF(segment) ((segment) < 8 ? 4 * (segment) : (8 + (segment) % 8) << ((segment) / 8 + 1))

const int kMaxDeltaSize = 128;
const int kMaxConvTaps = 4;
const int kDeltaColumns = 32;  // of a state, for one workgroup
const int kDeltaTeam = 16;
const int kMaxWkvSize = 128;
const int kMostMixes = 6;

// The order of an RWKV-7 layer's learned vectors.
const int kDecayBias = 0;
const int kRateBias = 1;
const int kRemovalScale = 2;
const int kRateShare = 3;
const int kBonus = 4;
const int kNormWeight = 5;
const int kNormBias = 6;
const int kShareBias = 7;

struct CopyParams {
    Address pass;
};

struct TransferParams {
    Address pass;
    Address source;
    Address target;
    int source_stride;  // in floats
    int target_stride;
    int width;
    int unused;
};

struct EmbedParams {
    Address pass;
    Address table;
    Address target;
    int format;
    int rows;
    int cols;
    int unused;
};

struct FiniteParams {
    Address pass;
    Address source;
    int width;
    int unused;
};

struct ProductInfo {
    Address weights;
    Address target;
    int rows;  // of one expert; 0 if there is no product, or if this is a gate
    int format;
};

// The rows that one workgroup of a matmul takes.
struct RowTile {
    Address sources;  // int[count]: their rows in the input, or 0 if those are the same as in the output
    int first;        // in the output
    int count;
    int expert;
    int experts;  // whose rows the matrix holds
};

struct MatmulParams {
    Address pass;    // for experts, a RowTile for each workgroup along x
    Address source;  // floats, or what the quantize or round_rows kernel wrote
    Address norm;    // its weights or 0; after round_rows, the factors that it wrote
    ProductInfo products[kMaxProducts];
    float epsilon;
    int cols;
};

// The orders in which round_rows can leave the halves of a row.
const int kInGroups = 0;  // group after group
const int kByEights = 1;  // in each 128 columns, the first eight of the four groups, then the second eight, and so on
// Any other number is the rows in a tile, which lies as [128 columns][pair of halves in a group][row][group].

struct RoundParams {
    Address pass;
    Address source;
    Address norm;     // its weights, or 0
    Address target;   // f16 [row][padded columns]
    Address factors;  // f32 [row]: what products of the row are to be multiplied by
    float epsilon;
    int cols;
    int order;
    int unused;
};

struct GatedAddParams {
    Address pass;
    Address source;
    Address gate;
    Address target;
    int width;
    int gate_width;
};

// A recurrent op's input at each step, and where it lies in states and records.
struct History {
    Address source;
    int width;
    int window;  // how many of the latest inputs a state begins with
    int state_bytes;
    int record_bytes;
};

struct RecurrentParams {
    Address pass;
    History history;
    Address target;
    // The rest is the delta rule's. A record holds decay and strength after the input.
    Address decay;
    Address strength;
    Address gate;
    Address conv;
    Address decay_rate;
    Address decay_bias;
    Address norm;
    float epsilon;
    int key_heads;
    int value_heads;
    int key_size;
    int value_size;
    int tiled;
    int many_heads;  // over all sequences: enough to fill the device
    int unused;
};

struct MixParams {
    Address pass;
    History history;  // its source lies between the norm and the mixes
    Address raw;      // the norm's input
    Address norm;     // its weight and then its bias, or 0 for no norm
    Address shares;   // f32 [mix][width]
    Address targets[kMostMixes];
    float epsilon;
    int count;  // of mixes
};

struct Wkv4Params {
    Address pass;
    History history;  // of the key
    Address value;
    Address receptance;
    Address weights;  // decay and then bonus
    Address target;
};

struct Wkv7Params {
    Address pass;
    History history;  // of the key
    Address value;
    Address decay;
    Address rate;
    Address receptance;
    Address gate;
    Address first_value;  // 0 for no residual
    Address first_share;
    Address weights;  // f32 [vector][width]
    Address target;
    float epsilon;
    int head_size;
};

struct RopeParams {
    Address pass;
    Address queries;
    Address keys;
    Address values;
    Address query_norm;
    Address key_norm;
    Address frequencies;
    Address target;  // for the queries
    float query_epsilon;
    float key_epsilon;
    int heads;     // 0 for no queries
    int kv_heads;  // 0 for no keys and values
    int head_size;
    int query_stride;  // between heads
    int pairs;
    int neighbours;
    int slice_bytes;
    int for_matrix_units;
};

// Causal attention of each row over the positions of its pages from `first_position` on; zeros if there are none.
struct AttendParams {
    Address pass;
    Address queries;  // [row][head][head_size floats], as the rope kernel leaves them
    Address gates;    // 0, or f32 [row][head][2][head_size]: the sigmoid of each second half scales the output
    Address target;   // f32 [row][head][head_size]
    Address parts;    // f32 [part][head][head_size + 4], for attend_merge
    int heads;
    int kv_heads;
    int head_size;
    int first_position;
    int slice_bytes;  // where the layer starts in each page
    int unused;
};

struct NormParams {
    Address pass;
    Address source;
    Address weight;  // 0 copies the rows as they are
    Address target;
    float epsilon;
    int width;
    int target_stride;  // in floats
    int unused;
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
