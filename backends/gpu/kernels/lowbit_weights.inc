// The low-bit formats of formats.h. weights.inc includes this.
//
// A matrix begins with its tables, which the host makes from the format's constants:
//   levels    with kHasLevels, the signed byte that each 4-bit code stands for
//   codebook  for each index, the magnitudes of 4 columns (at 3 bits) or 8 (at 2 bits), as bytes
// At 1 bit an entry is a word: byte b has column b's steps above the lowest level in bits 3 and 4, and column b + 4's
// in bits 0 and 1. A step is 8, and the levels are two words: 128 + the lowest level in every byte, for either sign.
//
// A group of 32 columns is a string of bits. It is cut into pieces of 16, 8, 4, 2 and 1 bytes, as the binary digits of
// its length say, and each size has a row-major plane. So every load is aligned and a wave's are neighbours. A last
// plane has each block's f16 scale, and any f16 min. From the lowest bit on, the string holds:
//   4 bits      32 codes, and a scale: a signed byte with kHasBlocks, and otherwise an exponent or an f16
//   Q2_K        two words, whose byte b has the codes of columns 4q + b for each q in turn; twice a scale and a min
//   Q3_K        the same two words; a third, whose byte b has a bit for each q that takes 4 away; two signed scales
//   codebooks   signs, one or two scales s that stand for 2s + 1, and indices
// At 1 bit a sign serves the group, or with kTwoScales an entry. Otherwise the signs are a word, in which column
// 8j + 4h + b has bit 8b + 4h + j. With kEvenSigns its top four bits are left out, since parity gives them.

#define EACH_CODEBOOK_FORMAT(CASE) \
    CASE(kFormatIq1S)              \
    CASE(kFormatIq1M) CASE(kFormatIq2Xxs) CASE(kFormatIq2Xs) CASE(kFormatIq2S) CASE(kFormatIq3Xxs) CASE(kFormatIq3S)
#define EACH_LOWBIT_FORMAT(CASE) \
    EACH_CODEBOOK_FORMAT(CASE)   \
    CASE(kFormatQ2K) CASE(kFormatQ3K) CASE(kFormatIq4Xs) CASE(kFormatIq4Nl) CASE(kFormatMxfp4)

FN bool is_lowbit(int format) { return format >= kGroupBytes; }
#define HAS_PIECE(format, bytes) ((format & bytes * kGroupBytes) != 0)
FN int index_bits(int format) { return format / kIndexBits & 15; }
FN int codebook_bytes(int format) {
    return index_bits(format) == 0 ? 0 : ((format & kBitsMask) == 2 ? 8 : 4) << index_bits(format);
}

FN Planes lowbit_planes(Address matrix, int format, int rows, int cols) {
    int bytes = format / kGroupBytes;
    int groups = rows * (cols / 32);
    Planes planes;
    planes.tables = matrix;
    planes.low = offset_by(matrix, kLevelsBytes + codebook_bytes(format), 1);
    planes.high = offset_by(planes.low, groups, bytes & ~7);
    planes.scales = offset_by(planes.low, groups, bytes & ~3);
    planes.last = offset_by(planes.low, groups, bytes & ~1);
    planes.blocks = offset_by(planes.low, groups, bytes);
    planes.format = format;
    return planes;
}

FN PackedGroup load_lowbit(Planes planes, int index) {
    int format = planes.format;
    PackedGroup raw;
    raw.low = raw.more = uvec4(0u);
    raw.block = raw.scale = 0u;
    if (HAS_PIECE(format, 16)) raw.low = stream_uvec4(planes.low, index);
    if (HAS_PIECE(format, 8)) {
        uvec2 words = stream_uvec2(planes.low, index);
        raw.low.x = words.x;
        raw.low.y = words.y;
    }
    if (HAS_PIECE(format, 4)) raw.low.z = stream_uint(planes.high, index);
    if (HAS_PIECE(format, 2)) raw.scale = stream_piece(planes.scales, index, 2);
    if (HAS_PIECE(format, 1)) raw.more.x = stream_piece(planes.last, index, 1);
    if ((format & kHasMin) != 0) {
        raw.block = stream_uint(planes.blocks, index >> 3);
    } else if ((format & kHasBlocks) != 0) {
        raw.block = stream_piece(planes.blocks, index >> 3, 2);
    }
    return raw;
}

#ifdef KNOWN_FORMATS
SHARED uint codebook[kMostCodebookBytes / 4];

// A whole workgroup of 256 threads calls it together.
FN void share_codebook(Address matrix, int format) {
    sync_group();
    for (int i = THREAD; i < codebook_bytes(format) / 16; i += 256) {
        uvec4 words = stream_uvec4(matrix, kLevelsBytes / 16 + i);
        UNROLL for (int j = 0; j < 4; ++j) codebook[4 * i + j] = words[j];
    }
    sync_group();
}

FN uint short_entry(Planes planes, uint index) { return codebook[index]; }
FN uvec2 long_entry(Planes planes, uint index) { return uvec2(codebook[2u * index], codebook[2u * index + 1u]); }
#else
FN uint short_entry(Planes planes, uint index) {
    return stream_uint(offset_by(planes.tables, int(index), 4), kLevelsBytes / 4);
}
FN uvec2 long_entry(Planes planes, uint index) {
    return stream_uvec2(offset_by(planes.tables, int(index), 8), kLevelsBytes / 8);
}
#endif

// A group of a codebook format, taken apart.
struct Fields {
    uint signs;
    uvec2 scales;
    uvec4 first;  // indices
    uvec4 second;
};

FN uint bits_at(uvec4 words, int at, int count) {
    uint bits = words[at / 32] >> at % 32;
    if (at % 32 + count > 32) bits |= words[at / 32 + 1 & 3] << (-at & 31);
    return bits & (1u << count) - 1u;
}

// `format` must be known when compiling. `tail` is what follows the group's whole words.
FN Fields fields_of(PackedGroup raw, uint tail, int format) {
    bool ternary = (format & kBitsMask) == 1;
    bool two_scales = (format & kTwoScales) != 0;
    uvec4 words = ternary ? uvec4(raw.low.z, tail, 0u, 0u)
                          : uvec4(raw.low.x, raw.low.y, HAS_PIECE(format, 4) ? raw.low.z : tail, tail);
    Fields fields;
    fields.signs = ternary && !two_scales ? (words.x & 1u) * 15u : words.x;
    if ((format & kEvenSigns) != 0) {
        uint parity = words.x ^ words.x << 16;
        parity ^= parity << 8;
        fields.signs ^= (parity ^ parity << 4) & 0xF0000000u;
    }
    int at = ternary ? (two_scales ? 4 : 1) : (format & kEvenSigns) != 0 ? 28 : 32;
    int size = ternary ? 3 : 4;
    fields.scales = uvec2(bits_at(words, at, size), bits_at(words, two_scales ? at + size : at, size));
    at += two_scales ? 2 * size : size;
    size = index_bits(format);
    UNROLL for (int i = 0; i < 4; ++i) {
        fields.first[i] = bits_at(words, at + i * size, size);
        fields.second[i] = (format & kBitsMask) == 3 ? bits_at(words, at + (i + 4) * size, size) : 0u;
    }
    return fields;
}

// Negates the bytes whose lowest bit is set in `signs`. No magnitude is 0, so none carries.
FN uint with_signs(uint magnitudes, uint signs) {
    uint ones = signs & 0x01010101u;
    return (magnitudes ^ ones * 255u) + ones;
}

// Sixteen columns, whose signs are the lowest two bits of each nibble.
FN uvec4 with_signs(uvec2 a, uvec2 b, uint signs) {
    return uvec4(with_signs(a.x, signs), with_signs(a.y, signs >> 4), with_signs(b.x, signs >> 1),
                 with_signs(b.y, signs >> 5));
}

// Sixteen columns, whose signs are the lowest two bits.
FN uvec4 ternary_levels(uint a, uint b, uint signs, uvec2 lowest) {
    uint a_lowest = (signs & 1u) != 0u ? lowest.y : lowest.x;
    uint b_lowest = (signs & 2u) != 0u ? lowest.y : lowest.x;
    return uvec4((a & 0x18181818u) + a_lowest, (a & 0x03030303u) * 8u + a_lowest, (b & 0x18181818u) + b_lowest,
                 (b & 0x03030303u) * 8u + b_lowest) ^
           0x80808080u;
}

FN Group look_up(Planes planes, Fields fields, float scale) {
    int bits = planes.format & kBitsMask;
    uvec4 i = fields.first;
    uvec4 j = fields.second;
    Group group;
    if (bits == 2) {
        group.first = with_signs(long_entry(planes, i.x), long_entry(planes, i.y), fields.signs);
        group.second = with_signs(long_entry(planes, i.z), long_entry(planes, i.w), fields.signs >> 2);
    } else {
        uvec2 a = uvec2(short_entry(planes, i.x), short_entry(planes, i.y));
        uvec2 b = uvec2(short_entry(planes, i.z), short_entry(planes, i.w));
        if (bits == 1) {
            uvec2 lowest = stream_uvec2(planes.tables, 0);
            group.first = ternary_levels(a.x, a.y, fields.signs, lowest);
            group.second = ternary_levels(b.x, b.y, fields.signs >> 2, lowest);
        } else {
            group.first = with_signs(a, b, fields.signs);
            group.second = with_signs(uvec2(short_entry(planes, j.x), short_entry(planes, j.y)),
                                      uvec2(short_entry(planes, j.z), short_entry(planes, j.w)), fields.signs >> 2);
        }
    }
    float unit = scale * uintBitsToFloat(uint(127 - (planes.format / kHalvings & 3)) << 23);
    group.first_scale = fma(float(fields.scales.x), 2.0f * unit, unit);
    group.second_scale = fma(float(fields.scales.y), 2.0f * unit, unit);
    group.first_min = group.second_min = 0.0f;
    return group;
}

// The levels of eight codes.
FN uvec2 levels_of(uint codes, uvec4 levels) {
#ifdef __cplusplus
    uint low = codes & 0x77777777u;
    uint sides = (codes >> 1 & 0x44444444u) | 0x32103210u;
    return uvec2(__byte_perm(__byte_perm(levels.x, levels.y, low), __byte_perm(levels.z, levels.w, low), sides),
                 __byte_perm(__byte_perm(levels.x, levels.y, low >> 16), __byte_perm(levels.z, levels.w, low >> 16),
                             sides >> 16));
#else
    uvec2 eight = uvec2(0u);
    UNROLL for (int i = 0; i < 8; ++i) {
        uint code = codes >> 4 * i;
        uint four =
            (code & 8u) != 0u ? ((code & 4u) != 0u ? levels.w : levels.z) : ((code & 4u) != 0u ? levels.y : levels.x);
        eight[i / 4] |= (four >> (code & 3u) * 8u & 255u) << i % 4 * 8;
    }
    return eight;
#endif
}

FN uvec4 joined(uvec2 a, uvec2 b) { return uvec4(a.x, a.y, b.x, b.y); }

FN uvec4 two_bits_of(uint word) { return uvec4(word, word >> 2, word >> 4, word >> 6) & 0x03030303u; }

FN uvec4 minus_four_if(uint word) {
    uvec4 ones = uvec4(word, word >> 1, word >> 2, word >> 3) & 0x01010101u;
    return uvec4(ones.x * 0xFCu, ones.y * 0xFCu, ones.z * 0xFCu, ones.w * 0xFCu);
}

FN Group unpack_lowbit(Planes planes, PackedGroup raw, int index) {
    int format = planes.format;
    uint tail = HAS_PIECE(format, 2) ? own_piece(raw.scale, index, 2) : 0u;
    if (HAS_PIECE(format, 1)) tail |= own_piece(raw.more.x, index, 1) << (HAS_PIECE(format, 2) ? 16 : 0);
    vec2 factors = unpack_halves((format & kHasMin) != 0 ? raw.block : own_piece(raw.block, index >> 3, 2));
    if (index_bits(format) != 0) {
#ifdef KNOWN_FORMATS
        Fields fields = fields_of(raw, tail, format);
#else
        Fields fields;
#define TAKE_APART(known) \
    case known: fields = fields_of(raw, tail, known); break;
        switch (format & kTypeMask) {
            default: EACH_CODEBOOK_FORMAT(TAKE_APART)
        }
#endif
        return look_up(planes, fields, factors.x);
    }
    Group group;
    group.first_min = group.second_min = 0.0f;
    group.first_scale = factors.x * signed_byte(tail, 0);
    if ((format & kHasLevels) != 0) {
        uvec4 levels = stream_uvec4(planes.tables, 0);
        group.first = joined(levels_of(raw.low.x, levels), levels_of(raw.low.y, levels));
        group.second = joined(levels_of(raw.low.z, levels), levels_of(raw.low.w, levels));
        if ((format & kHasBlocks) == 0) {
            // An exponent e stands for 2^(e - 128).
            group.first_scale = HAS_PIECE(format, 2) ? unpack_halves(tail).x
                                                     : uintBitsToFloat(tail < 2u ? 0x200000u << tail : tail - 1u << 23);
        }
        group.second_scale = group.first_scale;
        return group;
    }
    group.first = two_bits_of(raw.low.x);
    group.second = two_bits_of(raw.low.y);
    if ((format & kHasMin) != 0) {
        group.first_scale = factors.x * float(tail & 15u);
        group.first_min = factors.y * float(tail >> 4 & 15u);
        group.second_scale = factors.x * float(tail >> 8 & 15u);
        group.second_min = factors.y * float(tail >> 12);
    } else {
        group.first += minus_four_if(raw.low.z);
        group.second += minus_four_if(raw.low.z >> 4);
        group.second_scale = factors.x * signed_byte(tail, 1);
    }
    return group;
}
