// What the emulator offers the kernels that it runs. They include this, so it includes little.
#pragma once

#include <cstdint>

namespace reprise::emulator {

inline constexpr int kLanes = 32;

struct Index {
    unsigned x, y, z;
};

// Of the thread that is running.
inline Index thread_index;
inline Index group_index;
inline Index group_count;

struct Kernel {
    const char* name;
    void (*body)(const void* params);
    int threads;
    char* shared_begin;
    char* shared_end;
};

// Each kernel's object file calls this before main().
bool add_kernel(const Kernel& kernel);

// Ends the launch with an error that names the kernel.
[[noreturn]] void fail(const char* fault);

// An instruction that a whole warp takes together. `run` is given each lane's operands, once all have arrived.
struct WarpInstruction {
    const char* name;
    void (*run)(void* const* operands);
};

void meet_warp(const WarpInstruction& instruction, void* operands);
void meet_group();

struct Shuffle {
    uint32_t value;
    int mask;
};

// In the layouts of ptx.cuh.
struct Mma {
    uint32_t a[4];
    uint32_t b[2];
    float sums[4];
};

struct ByteMma {
    uint32_t a[4];
    uint32_t b[2];
    uint32_t sums[4];
};

struct WarpgroupMma {
    uint32_t a[4];
    uint64_t descriptor;
    float* sums;
    int columns;
};

extern const WarpInstruction kSyncWarp, kShuffleXor, kMma, kByteMma, kTf32Mma;
extern const WarpInstruction kBeginProducts, kWarpgroupMma, kEndProducts;

uint32_t shared_offset(const void* pointer);

void start_copy(void* target, uint64_t source, int bytes);
void await_copies();

void start_barrier(const void* barrier);
void start_bulk_copy(const void* barrier, void* target, uint64_t source, int bytes);
void await_barrier(const void* barrier, int parity);

extern const float* const kHalfValues;  // by their bits
// Rounds once, to the nearest, and ties to even.
[[gnu::const]] uint16_t nearest_half(double value);

}  // namespace reprise::emulator
