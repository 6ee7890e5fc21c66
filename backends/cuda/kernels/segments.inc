// The order of a product's sums, which tensor_sizes.h describes.

// Side by side: adds up `count` sums, each of a segment or of a run of them.
template <class Load>
FN auto sum_of_parts(int count, Load part) {
    using Sum = decltype(part(0));
    Sum parts[kMostSegments];
    UNROLL for (int i = 0; i < kMostSegments; ++i) parts[i] = i < count ? part(i) : Sum(0.0f);
    if (count == 1) return parts[0];
    if (count == 2) return parts[0] + parts[1];
    if (count == 4) return (parts[0] + parts[1]) + (parts[2] + parts[3]);
    return ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
}

// In turn: the step at which a workgroup along z begins a segment.
FN int step_at(const WideMatmulParams& job, int turn) { return job.first_steps[job.turns * GROUP_Z + turn]; }

// Sums of 1, 2 and 4 segments that wait for their neighbours in the tree. There are no registers for them, and an index
// that is not known when compiling keeps them in local memory.
template <int kSums>
using Totals = vec4[3][kSums / 4];

// After the last turn, `sums` has everything.
template <int kSums>
FN void end_turn(const WideMatmulParams& job, int turn, Totals<kSums>& totals, float (&sums)[kSums]) {
    int level = 0;
    KEEP_ROLLED for (; (turn >> level & 1) != 0; ++level) {
        UNROLL for (int i = 0; i < kSums; i += 4) {
            vec4 four = totals[level][i / 4];
            UNROLL for (int j = 0; j < 4; ++j) sums[i + j] += four[j];
        }
    }
    if (turn + 1 == job.turns) return;
    UNROLL for (int i = 0; i < kSums; i += 4) {
        totals[level][i / 4] = vec4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
        sums[i] = sums[i + 1] = sums[i + 2] = sums[i + 3] = 0.0f;
    }
}
