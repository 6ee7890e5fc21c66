// What the kernels around the experts' matmuls share. See experts.h.
#include "backends/gpu/kernels/experts.h"

LOADABLE(Choice)
LOADABLE(RowTile)

// What a row's output becomes, given the sum of its experts' results. `shared_gate` is 0 if there is no shared expert.
FN float with_experts(float old, float sum, float shared_result, Address shared_gate) {
    return shared_gate != 0 ? fma(shared_result, sigmoid(load_float(shared_gate, 0)), old + sum) : old + sum;
}

// `sources` is 0 if the tile's inputs lie in its seats.
FN void put_tile(ExpertsParams op, TileList list, int index, Address sources, int first, int count, int expert) {
    RowTile tile;
    tile.sources = sources != 0 ? offset_by(sources, first, 4) : Address(0);
    tile.first = first;
    tile.count = count;
    tile.expert = expert;
    tile.experts = op.experts;
    store_RowTile(list.tiles, index, tile);
}
