// Pages of type q8. A plane holds a byte for each [position][dimension], which is its code plus 128, and then a scale
// for each position.

FN int q8_plane_bytes(int head_size) { return kPagePositions * (head_size + 4); }
FN Address q8_scales(Address plane, int head_size) { return offset_by(plane, kPagePositions, head_size); }

// Through the mantissa of 2^23, since conversions from integers are slow.
FN float q8_code(uint word, int index) { return uintBitsToFloat(word >> 8 * index & 255u | 0x4B000000u) - 8388736.0f; }
