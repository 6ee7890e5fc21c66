// How a matrix lies on the device, as one integer. See weights.inc and lowbit_weights.inc.
#ifndef REPRISE_GPU_FORMATS_H
#define REPRISE_GPU_FORMATS_H

#ifdef __cplusplus
namespace reprise::gpu {
#endif

// A plain format is its bits per code (4, 5, 6 or 8) or per float (16 or 32), and flags.
const int kBitsMask = 63;
const int kHasMin = 64;
const int kHasBlocks = 128;
const int kHasLevels = 256;  // in low-bit formats only
const int kBrainFloat = 512;

const int kFormatQ40 = 4;
const int kFormatQ41 = 4 | kHasMin;
const int kFormatQ4K = 4 | kHasMin | kHasBlocks;
const int kFormatQ50 = 5;
const int kFormatQ51 = 5 | kHasMin;
const int kFormatQ5K = 5 | kHasMin | kHasBlocks;
const int kFormatQ6K = 6 | kHasBlocks;
const int kFormatQ80 = 8;
const int kFormatF16 = 16;
const int kFormatBf16 = 16 | kBrainFloat;
const int kFormatF32 = 32;

// Further flags in a product's format: what becomes of its result y.
const int kAccumulates = 1024;  // out += y
const int kGatesOut = 2048;     // out = y * silu(out)
const int kGatedByNext = 4096;  // out = y * silu(the next product), which has the same shape and format
const int kTanh = 8192;         // these three come first: y = activation(y)
const int kSigmoid = 2 * kTanh;
const int kSquaredRelu = 3 * kTanh;
const int kActivationMask = 3 * kTanh;
const int kRouted = 32768;                            // the matrix is many experts', and rows come in RowTiles
const int kTypeMask = ~(2 * kRouted - kAccumulates);  // drops them

// A low-bit format has fewer than 4 bits, or a table. Only the kernels named _lowbit take it, beside the plain ones.
const int kTwoScales = 1 << 16;  // in a group
const int kEvenSigns = 1 << 17;
const int kHalvings = 1 << 18;    // times how often the block's scale is halved: 0 to 3
const int kIndexBits = 1 << 20;   // times the bits of an index into the codebook, or 0 if there is none
const int kGroupBytes = 1 << 24;  // times the bytes of a group

// clang-format off
const int kFormatIq1S   = 1 |  6 * kGroupBytes | kHasBlocks | 11 * kIndexBits | 3 * kHalvings;
const int kFormatIq1M   = 1 |  7 * kGroupBytes | kHasBlocks | 11 * kIndexBits | 3 * kHalvings | kTwoScales;
const int kFormatIq2Xxs = 2 |  8 * kGroupBytes | kHasBlocks |  8 * kIndexBits | 3 * kHalvings | kEvenSigns;
const int kFormatIq2Xs  = 2 |  9 * kGroupBytes | kHasBlocks |  9 * kIndexBits | 3 * kHalvings | kEvenSigns | kTwoScales;
const int kFormatIq2S   = 2 | 10 * kGroupBytes | kHasBlocks | 10 * kIndexBits | 3 * kHalvings | kTwoScales;
const int kFormatIq3Xxs = 3 | 12 * kGroupBytes | kHasBlocks |  8 * kIndexBits | 2 * kHalvings | kEvenSigns;
const int kFormatIq3S   = 3 | 14 * kGroupBytes | kHasBlocks |  9 * kIndexBits;
const int kFormatQ2K    = 2 | 10 * kGroupBytes | kHasBlocks | kTwoScales | kHasMin;
const int kFormatQ3K    = 3 | 14 * kGroupBytes | kHasBlocks | kTwoScales;
const int kFormatIq4Xs  = 4 | 17 * kGroupBytes | kHasBlocks | kHasLevels;
const int kFormatIq4Nl  = 4 | 18 * kGroupBytes | kHasLevels;
const int kFormatMxfp4  = 4 | 17 * kGroupBytes | kHasLevels;
// clang-format on

const int kLevelsBytes = 128;  // 16 are used; the rest keep the planes on whole cache lines
const int kMostCodebookBytes = 8192;

#ifdef __cplusplus
}  // namespace reprise::gpu
#endif
#endif
