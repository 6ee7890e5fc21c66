// Hints that bring weights into the L2 cache early. No launch writes weights, so a kernel gives these before it waits
// for earlier launches, and memory stays busy while those end.

// How many bytes a launch asks for. From 9.0 on it starts early, and the cache has 24 MB or more.
#if __CUDA_ARCH__ >= 900
const int kPrefetchedBytes = 12 << 20;
#else
const int kPrefetchedBytes = 3 << 20;
#endif

// The four threads of a team share the lines.
FN void prefetch_plane(Address plane, int first, int count, int bytes) {
    KEEP_ROLLED for (int offset = 128 * MEMBER; offset < count * bytes; offset += 512) {
        prefetch(offset_by(plane, first, bytes) + Address(offset) & ~Address(3), 0);
    }
}

// The first of `count` groups of a row, as far as the launch's share goes. `index` is as for load_group().
FN void prefetch_row(Planes planes, int index, int count) {
    int format = planes.format;
    int bits = format & kBitsMask;
    bool lowbit = is_lowbit(format);
    int bytes = lowbit ? format / kGroupBytes : 4 * bits;  // of a group; a plain format's scales are left out
    count = min(count, kPrefetchedBytes / kBlockRows / (GROUPS_X * GROUPS_Y * GROUPS_Z * bytes));
    int low_bytes = lowbit ? bytes & ~7 : bits < 8 ? 16 : bytes;
    prefetch_plane(planes.low, index, count, low_bytes);
    if (holds_floats(format)) return;
    prefetch_plane(planes.high, index, count, lowbit ? bytes & 4 : bytes - low_bytes);
    prefetch_plane(planes.scales, index, count, lowbit ? bytes & 2 : has_word_scales(format) ? 4 : 2);
    if (lowbit) prefetch_plane(planes.last, index, count, bytes & 1);
    if ((format & kHasBlocks) != 0) {
        prefetch_plane(planes.blocks, index / 8, (count + 7) / 8, lowbit && (format & kHasMin) == 0 ? 2 : 4);
    }
}
