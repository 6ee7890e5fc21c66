// Bytes as f16 operands, in the order of halves.inc. It needs the API's subtract_halves() and fma_halves().

// (byte - middle) * scale + low, where the last two are pairs of halves. A byte becomes the low bits of 1024, which
// is exact.
FN uvec2 halves_of_bytes(uint bytes, uint middle, uint scale, uint low) {
#ifdef __cplusplus
    uvec2 pairs = uvec2(__byte_perm(bytes, 0x64646464u, 0x4240), __byte_perm(bytes, 0x64646464u, 0x4341));
#else
    uvec2 pairs = uvec2(bytes, bytes >> 8) & 0x00FF00FFu | 0x64006400u;
#endif
    uint offset = 0x64006400u + middle * 0x10001u;
    return uvec2(fma_halves(subtract_halves(pairs.x, offset), scale, low),
                 fma_halves(subtract_halves(pairs.y, offset), scale, low));
}

FN uint both_halves(float x) { return pack_roughly(x, x); }
