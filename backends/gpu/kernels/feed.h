// What the host tells the kernel that has a step go on from the one before.
#ifndef REPRISE_GPU_FEED_H
#define REPRISE_GPU_FEED_H

#include "backends/gpu/kernels/step.h"

#ifdef __cplusplus
namespace reprise::gpu {
#endif

// One sequence, whose tables are written as if the step before had accepted all its drafts.
struct FeedInfo {
    Address drafted;     // int[drafts]
    Address sampled;     // int[drafts + 1]: what each draft had to equal, and the token after the last
    Address tokens;      // int[drafts + 1]: gets the accepted drafts, -1 for the others, and the first row's token
    Address deductions;  // Deduction[deduction_count]
    Address selections;  // Selection[selection_count]
    int drafts;
    int deduction_count;
    int selection_count;
    int unused;
};

// An int that falls by one for each rejected draft beyond the first `spared`, but by no more than `most`.
struct Deduction {
    Address target;
    int spared;
    int most;
};

// Eight bytes that the number of rejected drafts selects.
struct Selection {
    Address target;
    Address options;  // uvec2[drafts + 1]
};

struct FeedParams {
    Address pass;  // its `rows` are FeedInfo
};

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
