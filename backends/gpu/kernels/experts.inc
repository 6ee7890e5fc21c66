// What the kernels around the experts' matmuls share. See experts.h.
#include "backends/gpu/kernels/experts.h"

LOADABLE(Choice)
LOADABLE(RowTile)

// What a row's output becomes, given the sum of its experts' results.
FN float with_experts(ExpertsParams op, int row, float old, float sum, float shared_result) {
    if (op.shared_results == 0) return old + sum;
    return fma(shared_result, sigmoid(load_float(row_at(op.shared_gates, row, 1), 0)), old + sum);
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
