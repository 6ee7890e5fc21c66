// Reads one row of the CPU's panels, which cpu/panel_layout.h describes. A part is 32 columns of a block.
#include "backends/gpu/kernels/streamed.h"

LOADABLE(StreamedJob)
LOADABLE(StreamedTile)

SHARED uint levels[16];

struct PanelLane {
    Address block;
    int row;
    int rows;  // of the panel
};

// Eight words of four codes, in the order of the CPU's inputs.
struct PanelPart {
    uint words[8];
    uint hidden_scale;
};

FN bool has_flag(StreamedParams p, int flag) { return (p.flags & flag) != 0; }

FN uint panel_word(PanelLane lane, int at) { return load_uint(lane.block, (at * lane.rows >> 2) + lane.row); }

FN uint panel_half(PanelLane lane, int at) {
    return load_uint(lane.block, (at * lane.rows + 2 * lane.row) >> 2) >> 16 * (lane.row & 1) & 0xFFFFu;
}

FN uint panel_byte(PanelLane lane, int at) {
    return load_uint(lane.block, (at * lane.rows + lane.row) >> 2) >> 8 * (lane.row & 3) & 255u;
}

// A device's own conversion may flush small halves to zero.
FN float widen_half(uint bits) {
    uint size = bits & 0x7FFFu;
    uint wide = size < 0x400u ? floatBitsToUint(float(size) * 5.9604644775390625e-8f)
                              : (size << 13) + (size < 0x7C00u ? 0x38000000u : 0x70000000u);
    return uintBitsToFloat(wide | (bits & 0x8000u) << 16);
}

// Of two bf16 columns in a word, the first is on top.
FN float brain_of_pair(uint pair, int col) { return uintBitsToFloat((col & 1) == 0 ? pair & 0xFFFF0000u : pair << 16); }

FN float panel_float(StreamedParams p, PanelLane lane, int col) {
    if (p.block_bytes == 4) return uintBitsToFloat(panel_word(lane, 4 * col));
    if (!has_flag(p, kStreamedBrainFloat)) return widen_half(panel_half(lane, 2 * col));
    return brain_of_pair(panel_word(lane, 2 * (col & ~1)), col);
}

FN int group_integer(StreamedParams p, PanelLane lane, int at, int group) {
    int number = has_flag(p, kStreamedHidesScale) ? group >> 1 : group;
    bool nibbles = has_flag(p, kStreamedNibbleScales);
    uint bits = panel_byte(lane, at + (nibbles ? number >> 1 : number));
    return nibbles ? int(bits >> 4 * (number & 1) & 15u) : int(bits ^ 128u) - 128;
}

FN PanelPart plain_codes(StreamedParams p, PanelLane lane, int part) {
    uint w[8];
    UNROLL for (int i = 0; i < 8; ++i) {
        w[i] = 0u;
        if (i < p.bits) w[i] = panel_word(lane, p.spans_at + 4 * (part * p.bits + i));
    }
    PanelPart codes;
    codes.hidden_scale = 0u;
    UNROLL for (int q = 0; q < 8; ++q) {
        if (p.bits == 8) {
            codes.words[q] = w[q];
        } else if (p.bits == 6) {
            codes.words[q] = (w[q / 4 * 3 + q % 4 / 2] >> q % 2 * 4 & 0x0F0F0F0Fu) |
                             (w[q / 4 * 3 + 2] >> q % 4 * 2 & 0x03030303u) << 4;
        } else if (p.bits >= 4) {
            codes.words[q] = (w[q / 2] >> q % 2 * 4 & 0x0F0F0F0Fu) | (w[4] >> q & 0x01010101u) << 4;
        } else {
            codes.words[q] = (w[q / 4] >> q % 4 * 2 & 0x03030303u) | (w[2] >> q & 0x01010101u) << 2;
        }
    }
    return codes;
}

FN uint codebook_entry(Address chunk, uint index) {
    return load_uint(chunk, kChunkEntriesAt / 4 + int(index >> 1)) >> 16u * (index & 1u) & 0xFFFFu;
}

// The entries of a word's even bytes, and those of its odd ones.
FN uvec2 entry_pairs(StreamedParams p, PanelLane lane, int part, int index_word) {
    int word = part * p.index_words + index_word;
    uint low = panel_word(lane, p.spans_at + part * p.span_bytes + 4 * index_word);
    uint high = 0u;
    for (int plane = 0; plane < p.planes; ++plane) {
        uint bits = panel_word(lane, p.planes_at + 4 * (plane * p.index_words + (word >> 3)));
        high |= (bits >> (word & 7) & 0x01010101u) << plane;
    }
    uint entries[4];
    UNROLL for (int i = 0; i < 4; ++i) {
        entries[i] = codebook_entry(p.chunk, (low >> 8 * i & 255u) | (high >> 8 * i & 255u) << 8);
    }
    return uvec2(entries[0] | entries[2] << 16, entries[1] | entries[3] << 16);
}

FN PanelPart codebook_codes(StreamedParams p, PanelLane lane, int part) {
    PanelPart codes;
    codes.hidden_scale = 0u;
    uint signs;  // as sign_bit() places them
    if (p.sign_columns == 32) {
        signs = (group_integer(p, lane, p.scales_at, part) & 8) != 0 ? 0xFFFFFFFFu : 0u;
    } else if (p.sign_columns == 8) {
        uint bits = panel_word(lane, p.shared_signs_at) >> 2 * part;
        signs = (bits & 0x00010001u) * 0x3333u | (bits >> 1 & 0x00010001u) * 0xCCCCu;
    } else {
        signs = panel_word(lane, p.spans_at + (part + 1) * p.span_bytes - 4);
    }
    if (has_flag(p, kStreamedHidesScale)) {
        uint parities = signs ^ signs >> 8;
        parities ^= parities >> 4;
        parities = (parities ^ parities >> 1) & 0x00050005u;
        signs ^= parities;
        codes.hidden_scale = (parities | parities >> 15) & 15u;
    }
    uvec2 first = entry_pairs(p, lane, part, 0);
    uvec2 second = first;
    if (p.index_words == 2) second = entry_pairs(p, lane, part, 1);
    UNROLL for (int q = 0; q < 8; ++q) {
        uint quad;
        if (p.index_words == 1) {
            uint bits = first[q / 4] >> q % 4 * 4;
            quad = (bits & 0x00030003u) | (bits << 6 & 0x03000300u);
        } else {
            uint bits = (q < 4 ? first[q % 4 / 2] : second[q % 4 / 2]) >> q % 2 * 8;
            quad = (bits & 0x00070007u) | (bits << 4 & 0x07000700u);
        }
        codes.words[q] = quad | (signs >> (q % 2 * 4 + q / 2) & 0x01010101u) << 3;
    }
    return codes;
}

// What four codes stand for, as signed bytes.
FN uint code_values(StreamedParams p, uint quad) {
    if (!has_flag(p, kStreamedHasLevels)) return (quad + uint(128 - p.offset) * 0x01010101u) ^ 0x80808080u;
    return levels[quad & 15u] | levels[quad >> 8 & 15u] << 8 | levels[quad >> 16 & 15u] << 16 |
           levels[quad >> 24] << 24;
}

// A group's scale, in units of its block's.
FN int group_multiple(StreamedParams p, PanelLane lane, int group, bool begins_part, uint hidden_scale) {
    if (has_flag(p, kStreamedHidesScale) && begins_part) return 2 * int(hidden_scale) + 1;
    int multiple = group_integer(p, lane, p.scales_at, group);
    return p.index_words == 0 ? multiple : 2 * (multiple & (p.sign_columns == 32 ? 7 : 15)) + 1;
}
