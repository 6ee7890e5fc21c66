// The parameters of the kernels that route rows to experts. Each choice of an expert by a row gets a seat, which is a
// row of the experts' own buffers. An expert's seats are neighbours, so tiles of them can share its weights.
#ifndef REPRISE_GPU_EXPERTS_H
#define REPRISE_GPU_EXPERTS_H

#include "backends/gpu/kernels/params.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

const int kMaxExperts = 1024;
const int kMaxUsedExperts = 16;

struct Choice {
    int expert;
    int seat;
    float share;
    int unused;
};

// A matmul's tiles. Those that are left over have no rows.
struct TileList {
    Address tiles;  // RowTile[count]
    int count;
    int tile_rows;
};

struct ExpertsParams {
    Address pass;
    Address scores;
    Address seat_pass;  // a Pass whose rows are the seats
    Address choices;    // Choice[row][used], best first
    Address sources;    // int[seat]: its row
    TileList up;
    TileList down;
    Address results;  // f32 [seat][width]
    Address target;
    Address shared_results;  // of a GatedAddOp that follows, whose gate has one column; or 0
    Address shared_gates;
    int experts;
    int used;
    int width;
    int alone;  // set in a bucket of one, which needs no experts_group
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
