// What the kernels of the delta rule and of RWKV-7 agree on with the host.
#ifndef REPRISE_GPU_RECURRENCES_H
#define REPRISE_GPU_RECURRENCES_H

#ifdef __cplusplus
namespace reprise::gpu {
#endif

const int kWholeHeadSteps = 8;  // the most that delta_rule_whole takes of a sequence
const int kWkvScanRows = 16;    // of a state, for one workgroup of wkv7_scan
const int kPrepareThreads = 128;

// The vectors of a step of RWKV-7, with the letters of Wkv7Op.
const int kWkvDecay = 0;    // w
const int kWkvRemoval = 1;  // n
const int kWkvErasure = 2;  // n * a
const int kWkvKey = 3;      // k
const int kWkvValue = 4;
const int kWkvReceptance = 5;  // needs no preparing
const int kWkvVectors = 6;

// The threads that prepare a step of one head, or norm its output, if a wave has so many.
#define WKV_TEAM(head_size) ((head_size) <= 64 ? 8 : 32)

// A prepared step is a row of floats. The delta rule's has its channels, and then each head's decay and strength.
#define DELTA_STEP_WIDTH(channels, heads) ((channels) + 2 * (heads))
// RWKV-7's has the vectors before the receptance, and then each head's bonus.
#define WKV_STEP_WIDTH(width, head_size) (kWkvReceptance * (width) + (width) / (head_size))

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
