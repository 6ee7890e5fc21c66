// Weights as the f16 operands of matrix units, a group of 32 columns at a time.
//
// Unpacking is much shorter where the format is known when compiling, so kernels have a loop for each common one.
// `type` must be such a constant: a format, or kAnyQuantized. The halves are the same either way.
#include "backends/gpu/kernels/byte_halves.inc"

const int kAnyQuantized = 0;

#define EACH_COMMON_FORMAT(CASE) CASE(kFormatQ4K) CASE(kFormatQ5K) CASE(kFormatQ6K) CASE(kFormatQ40) CASE(kFormatQ80)
#define EACH_FLOAT_FORMAT(CASE) CASE(kFormatF16) CASE(kFormatBf16) CASE(kFormatF32)
#define EACH_QUANTIZED_FORMAT(CASE) \
    EACH_COMMON_FORMAT(CASE) CASE(kFormatQ41) CASE(kFormatQ50) CASE(kFormatQ51) EACH_LOWBIT_FORMAT(CASE)
#define EACH_FORMAT(CASE) EACH_QUANTIZED_FORMAT(CASE) EACH_FLOAT_FORMAT(CASE)

FN bool holds_floats(int format) { return (format & kBitsMask) > 8; }

// With KNOWN_FORMATS, kAnyQuantized stands for plain formats only.
#ifdef KNOWN_FORMATS
#define IS_LOWBIT(type, format) is_lowbit(type)
#else
#define IS_LOWBIT(type, format) is_lowbit(format)
#endif

// Loading is apart from unpacking so that loads can run ahead.
struct RawWeights {
    PackedGroup group;
    uvec4 floats[4];
};

struct Unpacked {
    Group group;
    uvec4 floats[4];
    int format;
};

// They unpack to zeros.
FN RawWeights no_weights() {
    RawWeights raw;
    raw.group.low = raw.group.more = uvec4(0u);
    raw.group.block = raw.group.scale = 0u;
    UNROLL for (int i = 0; i < 4; ++i) raw.floats[i] = uvec4(0u);
    return raw;
}

FN Planes planes_for(int type, Address matrix, int format, int rows, int cols) {
    return planes_of(matrix, type == kAnyQuantized ? format & kTypeMask : type, rows, cols);
}

FN uvec4 halves_of_floats(Eight eight) {
    return uvec4(pack_roughly(eight.first.x, eight.first.z), pack_roughly(eight.first.y, eight.first.w),
                 pack_roughly(eight.second.x, eight.second.z), pack_roughly(eight.second.y, eight.second.w));
}

// `index` is as for load_group().
FN RawWeights load_weights(int type, Planes planes, int index) {
    RawWeights raw = no_weights();
    if (holds_floats(type)) {
        UNROLL for (int i = 0; i < 4; ++i) {
            PackedGroup eight = load_eight(planes.low, type, 4 * index + i);
            raw.floats[i] = type == kFormatF32 ? halves_of_floats(unpack_eight(eight, type)) : eight.low;
        }
#ifdef LOWBIT
    } else if (IS_LOWBIT(type, planes.format)) {
        raw.group = load_lowbit(planes, index);
#endif
    } else {
        raw.group = load_group(planes, index);
    }
    return raw;
}

// Only Vulkan needs the index again.
FN Unpacked unpack_weights(int type, Planes planes, RawWeights raw, int index) {
    Unpacked weights;
    weights.format = planes.format;
    if (holds_floats(type)) {
        UNROLL for (int i = 0; i < 4; ++i) weights.floats[i] = raw.floats[i];
#ifdef LOWBIT
    } else if (IS_LOWBIT(type, planes.format)) {
        weights.group = unpack_lowbit(planes, raw.group, index);
#endif
    } else {
        weights.group = unpack_plain(planes.format, raw.group, index);
    }
    return weights;
}

// Codes count from the middle of their range, so that little is lost by rounding their scale and min to f16. With no
// min, -0 is added: a compiler may make that a multiplication, and even the sign of a zero must not change then.
FN uvec4 eight_of_codes(Group group, int format, int part) {
    bool has_min = (format & kHasMin) != 0;
    bool is_signed = !has_min && ((format & kBitsMask) == 8 || format >= kGroupBytes);
    uint middle = is_signed ? 128u : 1u << ((format & kBitsMask) - 1);
    float scale = part < 2 ? group.first_scale : group.second_scale;
    float low = has_min ? fma(scale, float(middle), part < 2 ? group.first_min : group.second_min) : -0.0f;
    uvec4 bytes = (part < 2 ? group.first : group.second) ^ (is_signed ? 0x80808080u : 0u);
    uvec2 first = halves_of_bytes(bytes[part % 2 * 2], middle, both_halves(scale), both_halves(low));
    uvec2 second = halves_of_bytes(bytes[part % 2 * 2 + 1], middle, both_halves(scale), both_halves(low));
    return uvec4(first.x, first.y, second.x, second.y);
}

// Columns 8 * part to 8 * part + 7. `part` must be known when compiling.
FN uvec4 eight_of(int type, Unpacked weights, int part) {
    if (!holds_floats(type)) return eight_of_codes(weights.group, weights.format, part);
    uvec4 v = weights.floats[part];
    if (type == kFormatBf16) return halves_of_floats(eight_brain_floats(v));
    if (type == kFormatF32) return v;
    return uvec4(low_halves(v.x, v.y), high_halves(v.x, v.y), low_halves(v.z, v.w), high_halves(v.z, v.w));
}

// The rows of weights that one workgroup takes, in a launch of several products.
struct Block {
    ProductInfo product;  // with no rows if there is no such block
    Address gate;         // the product's own weights if it has no gate
    int index;            // among the product's
    bool gated;
};

// Blocks are numbered through all the products. Each has `rows` rows of weights, half of them from any gate.
FN Block block_of(MatmulParams job, int index, int rows) {
    Block block;
    block.product = job.products[0];
    block.product.rows = block.index = 0;
    block.gate = Address(0);
    block.gated = false;
    UNROLL for (int spot = 0; spot < kMaxProducts; ++spot) {
        bool gated = (job.products[spot].format & kGatedByNext) != 0;
        int blocks = ((gated ? 2 : 1) * job.products[spot].rows + rows - 1) / rows;
        if (index >= 0 && index < blocks) {
            block.product = job.products[spot];
            block.gate = gated ? job.products[(spot + 1) % kMaxProducts].weights : job.products[spot].weights;
            block.index = index;
            block.gated = gated;
        }
        index -= blocks;
    }
    return block;
}
