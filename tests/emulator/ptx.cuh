// The twins of the primitives in backends/cuda/kernels/ptx.cuh.
#pragma once

#include "tests/emulator/machine.h"
#include "tests/emulator/vectors.cuh"

namespace emulator = reprise::emulator;

FN void await_earlier_launches() {}
FN void prefetch_line(const void* global) {}

FN float rough_reciprocal(float x) { return 1.0f / x; }

FN uint fma_halves(uint x, uint factor, uint addend) {
    const auto half = [&](int shift) {
        const auto of = [&](uint pair) { return double(emulator::kHalfValues[pair >> shift & 0xFFFFu]); };
        return uint(emulator::nearest_half(of(x) * of(factor) + of(addend))) << shift;
    };
    return half(0) | half(16);
}
FN uint subtract_halves(uint x, uint y) { return fma_halves(y, 0xBC00BC00u, x); }  // y * -1 + x

FN vec4 mma(uvec4 a, uint b0, uint b1, vec4 c) {
    emulator::Mma operands{{a.x, a.y, a.z, a.w}, {b0, b1}, {c.x, c.y, c.z, c.w}};
    emulator::meet_warp(emulator::kMma, &operands);
    return vec4(operands.sums[0], operands.sums[1], operands.sums[2], operands.sums[3]);
}

FN uvec4 mma_32_bytes(uvec4 a, uint b0, uint b1, uvec4 c) {
    emulator::ByteMma operands{{a.x, a.y, a.z, a.w}, {b0, b1}, {c.x, c.y, c.z, c.w}};
    emulator::meet_warp(emulator::kByteMma, &operands);
    return uvec4(operands.sums[0], operands.sums[1], operands.sums[2], operands.sums[3]);
}
FN uvec4 mma_16_bytes(uint upper, uint lower, uint b, uvec4 c) {
    return mma_32_bytes(uvec4(upper, lower, 0u, 0u), b, 0u, c);
}

FN vec4 mma_tf32(uint upper, uint lower, uint b, vec4 c) {
    emulator::Mma operands{{upper, lower}, {b}, {c.x, c.y, c.z, c.w}};
    emulator::meet_warp(emulator::kTf32Mma, &operands);
    return vec4(operands.sums[0], operands.sums[1], operands.sums[2], operands.sums[3]);
}

FN uint shared_address(const void* pointer) { return emulator::shared_offset(pointer); }

FN void start_copy(uvec4& target, Address source, int bytes) { emulator::start_copy(&target, source, bytes); }
FN void await_copies() { emulator::await_copies(); }

struct Barrier {
    uint64_t bits;

    void start() { emulator::start_barrier(this); }
    void copy(Address source, void* target, int bytes) { emulator::start_bulk_copy(this, target, source, bytes); }
    void await(int phase) { emulator::await_barrier(this, phase & 1); }
};

template <int kColumns>
FN void product(uvec4 a, uint64_t b, float* s) {
    emulator::WarpgroupMma operands{{a.x, a.y, a.z, a.w}, b, s, kColumns};
    emulator::meet_warp(emulator::kWarpgroupMma, &operands);
}

FN void pin(uint& x) {}
FN void pin(float& x) {}

FN void begin_products() { emulator::meet_warp(emulator::kBeginProducts, nullptr); }
FN void end_products() { emulator::meet_warp(emulator::kEndProducts, nullptr); }
