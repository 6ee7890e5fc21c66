// Matrices as they lie on the device, for every kernel that reads them.
//
// Floats are row-major. A plain quantised matrix is four planes, each row-major over groups of 32 columns:
//   low     16 bytes a group: byte i has the low four bits of columns i and i + 16; at 8 bits, 32 signed bytes
//   high    a word a group at 5 bits, two at 6: byte b has the higher bits of column 4q + b, for each q in turn
//   blocks  with kHasBlocks, a word for every 8 groups: an f16 scale and an f16 min
//   scales  with kHasBlocks, two signed bytes a group, which multiply those: a scale, and a min or (at 6 bits) the
//           scale of the last 16 columns; otherwise an f16 scale, and with kHasMin an f16 min
// A weight is scale * code + min. Without kHasMin, codes below 8 bits count from the middle of their range.
//
// With LOWBIT, a kernel takes the formats of lowbit_weights.inc too. With KNOWN_FORMATS as well, it calls that file's
// functions itself, with formats that are known when compiling.
#include "backends/gpu/kernels/params.h"

struct Planes {
    Address low;
    Address high;
    Address blocks;
    Address scales;
    Address last;  // these two are of low-bit formats
    Address tables;
    int format;
};

// A group as it is loaded. Loading is apart from unpacking so that loads can run ahead.
struct PackedGroup {
    uvec4 low;
    uvec4 more;
    uint block;
    uint scale;
};

// Columns 0 to 15 and 16 to 31 as signed bytes.
struct Group {
    uvec4 first;
    uvec4 second;
    float first_scale;
    float second_scale;
    float first_min;
    float second_min;
};

FN float signed_byte(uint word, int index) { return float(int(word << (24 - 8 * index)) >> 24); }

// For pieces of 1 or 2 bytes. In Vulkan they come with their neighbours, which own_piece() drops after the wait.
#ifdef __cplusplus
FN uint stream_piece(Address plane, int index, int bytes) {
    return bytes == 1 ? __ldg(global_at<uint8_t>(plane, index)) : __ldg(global_at<uint16_t>(plane, index));
}
FN uint own_piece(uint loaded, int index, int bytes) { return loaded; }
#else
FN uint stream_piece(Address plane, int index, int bytes) { return stream_uint(plane, index * bytes >> 2); }
FN uint own_piece(uint loaded, int index, int bytes) {
    return bitfieldExtract(loaded, (index * bytes & 3) * 8, 8 * bytes);
}
#endif

#ifdef LOWBIT
#include "backends/gpu/kernels/lowbit_weights.inc"
#endif

#if defined(LOWBIT) && !defined(KNOWN_FORMATS)
#define RETURN_IF_LOWBIT(format, result) \
    if (is_lowbit(format)) return result
#else
#define RETURN_IF_LOWBIT(format, result)
#endif

FN Planes planes_of(Address matrix, int format, int rows, int cols) {
#ifdef LOWBIT
    if (is_lowbit(format)) return lowbit_planes(matrix, format, rows, cols);
#endif
    int bits = format & kBitsMask;
    int groups = rows * (cols / 32);
    Planes planes;
    planes.low = matrix;
    planes.high = offset_by(matrix, groups, bits == 8 ? 32 : 16);
    planes.blocks = offset_by(matrix, groups, 4 * bits);
    planes.scales = offset_by(planes.blocks, groups / 8, (format & kHasBlocks) != 0 ? 4 : 0);
    planes.last = planes.tables = matrix;
    planes.format = format;
    return planes;
}

FN bool has_word_scales(int format) { return (format & (kHasMin | kHasBlocks)) == kHasMin; }

// `index` is row * cols / 32 + the group's number in its row.
FN PackedGroup load_group(Planes planes, int index) {
    RETURN_IF_LOWBIT(planes.format, load_lowbit(planes, index));
    int bits = planes.format & kBitsMask;
    PackedGroup group;
    group.low = stream_uvec4(offset_by(planes.low, index, bits == 8 ? 32 : 16), 0);
    group.more = uvec4(0u);
    group.block = 0u;
    if (bits == 8) group.more = stream_uvec4(offset_by(planes.low, index, 32), 1);
    if (bits == 5) group.more.x = stream_uint(planes.high, index);
    if (bits == 6) {
        uvec2 high = stream_uvec2(planes.high, index);
        group.more.x = high.x;
        group.more.y = high.y;
    }
    if ((planes.format & kHasBlocks) != 0) group.block = stream_uint(planes.blocks, index >> 3);
    group.scale =
        has_word_scales(planes.format) ? stream_uint(planes.scales, index) : stream_piece(planes.scales, index, 2);
    return group;
}

// Codes below 8 bits are left unsigned.
FN Group unpack_plain(int format, PackedGroup raw, int index) {
    int bits = format & kBitsMask;
    Group group;
    group.first = raw.low;
    group.second = raw.more;
    if (bits != 8) {
        group.first = raw.low & 0x0F0F0F0Fu;
        group.second = raw.low >> 4u & 0x0F0F0F0Fu;
        uint a = raw.more.x;
        uint b = raw.more.y;
        if (bits == 5) {
            group.first |= uvec4(a << 4, a << 3, a << 2, a << 1) & 0x10101010u;
            group.second |= uvec4(a, a >> 1, a >> 2, a >> 3) & 0x10101010u;
        } else if (bits == 6) {
            group.first |= uvec4(a << 4, a << 2, a, a >> 2) & 0x30303030u;
            group.second |= uvec4(b << 4, b << 2, b, b >> 2) & 0x30303030u;
        }
    }
    uint scale = has_word_scales(format) ? raw.scale : own_piece(raw.scale, index, 2);
    bool blocks = (format & kHasBlocks) != 0;
    vec2 factors = unpack_halves(blocks ? raw.block : scale);
    group.first_scale = blocks ? factors.x * signed_byte(scale, 0) : factors.x;
    group.second_scale = bits == 6 ? factors.x * signed_byte(scale, 1) : group.first_scale;
    group.first_min = group.second_min = blocks ? factors.y * signed_byte(scale, 1) : factors.y;
    return group;
}

FN Group unpack_group(Planes planes, PackedGroup raw, int index) {
    RETURN_IF_LOWBIT(planes.format, unpack_lowbit(planes, raw, index));
    Group group = unpack_plain(planes.format, raw, index);
    int bits = planes.format & kBitsMask;
    if (bits != 8 && (planes.format & kHasMin) == 0) {
        // Subtracts the middle from each byte without a borrow.
        uint bias = 0x80808080u - (0x01010101u << (bits - 1));
        group.first = (group.first + bias) ^ 0x80808080u;
        group.second = (group.second + bias) ^ 0x80808080u;
    }
    return group;
}

FN vec4 scaled_codes(uint codes, float scale, float low) {
    vec4 values = vec4(signed_byte(codes, 0), signed_byte(codes, 1), signed_byte(codes, 2), signed_byte(codes, 3));
    return fma(values, vec4(scale), vec4(low));
}

// Columns 4 * quad to 4 * quad + 3 of a group. `quad` must be known when compiling.
FN vec4 group_values(Group group, int quad) {
    return quad < 4 ? scaled_codes(group.first[quad & 3], group.first_scale, group.first_min)
                    : scaled_codes(group.second[quad & 3], group.second_scale, group.second_min);
}

struct Eight {
    vec4 first;
    vec4 second;
};

FN vec4 four_halves(uint a, uint b) {
    vec2 low = unpack_halves(a);
    vec2 high = unpack_halves(b);
    return vec4(low.x, low.y, high.x, high.y);
}

// Eight columns of a matrix of floats. `index` is row * cols / 8 + their number in the row.
FN PackedGroup load_eight(Address matrix, int format, int index) {
    int bits = format & kBitsMask;
    PackedGroup raw;
    raw.low = stream_uvec4(offset_by(matrix, index, bits), 0);
    raw.more = uvec4(0u);
    raw.block = raw.scale = 0u;
    if (bits == 32) raw.more = stream_uvec4(offset_by(matrix, index, bits), 1);
    return raw;
}

FN Eight eight_brain_floats(uvec4 v) {
    Eight eight;
    eight.first = as_floats(uvec4(v.x << 16, v.x, v.y << 16, v.y) & 0xFFFF0000u);
    eight.second = as_floats(uvec4(v.z << 16, v.z, v.w << 16, v.w) & 0xFFFF0000u);
    return eight;
}

FN Eight unpack_eight(PackedGroup raw, int format) {
    uvec4 v = raw.low;
    Eight eight;
    if ((format & kBitsMask) == 32) {
        eight.first = as_floats(v);
        eight.second = as_floats(raw.more);
    } else if ((format & kBrainFloat) != 0) {
        eight = eight_brain_floats(v);
    } else {
        eight.first = four_halves(v.x, v.y);
        eight.second = four_halves(v.z, v.w);
    }
    return eight;
}
