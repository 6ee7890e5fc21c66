// Quantises a row of input as the portable kernels do, and lays it out as int8_sizes.h says.
#include "backends/cuda/kernels/int8_sizes.h"
#include "backends/gpu/kernels/activations.inc"

// Tensor cores would truncate.
FN uint nearest_tf32(float x) { return floatBitsToUint(x) + 0x1000u & 0xFFFFE000u; }

FN int pieces_in_row(int cols) { return padded(cols) / kStepCols * kStepPieces; }

// Calls `store(index, word)` for each word of the row, and returns the norm's factor. A workgroup of kInt8Threads calls
// this together, and once. It ends in a barrier.
template <class Store>
FN float quantize_row(Address values, Address norm, float epsilon, int cols, Store store) {
    vec4 squares = vec4(0.0f);
    for (int first = 0; first < padded(cols) / 8; first += kInt8Threads) {
        int eight = first + THREAD;
        Codes codes = quantize_eight(values, norm, eight, cols, squares);
        int half_sum = dot4(codes.bytes.x, 0x01010101u, dot4(codes.bytes.y, 0x01010101u, 0));
        half_sum += shuffle_xor(half_sum, 1);
        if (eight >= padded(cols) / 8) continue;
        int step = eight / 16 * 4 * kStepPieces;
        int group = eight / 4 % 4;
        int part = eight % 4;
        UNROLL for (int i = 0; i < 2; ++i) store(step + 8 * (part % 2 * 2 + i) + 2 * group + part / 2, codes.bytes[i]);
        if (part == 3) continue;
        uint sum = nearest_tf32(part == 1 ? codes.factors.y : codes.factors.x * float(half_sum));
        store(step + 4 * (kScalesPiece + part) + group, part == 0 ? floatBitsToUint(codes.factors.x) : sum);
    }
    float sum = group_sum(sum_of(squares));
    return norm != 0 ? rms_factor(sum, cols, epsilon) : 1.0f;
}
