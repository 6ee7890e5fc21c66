#pragma once

#include <algorithm>
#include <cstddef>

#include "platform/mapped_memory.h"
#include "platform/thread_pool.h"

namespace reprise::cpu {

class Multiplier;

// Widths and head sizes are multiples of this many floats, the widest vector, so that kernels have no tails.
inline constexpr int kVectorFloats = 16;

// A float vector for each row of a step, aligned and padded for whole panels.
struct Rows {
    float* data = nullptr;
    size_t stride = 0;

    [[nodiscard]] float* operator[](size_t row) const { return data + row * stride; }

    // An odd number of cache lines, so that a column does not fall into one set of the cache.
    static constexpr size_t stride_for(size_t width) {
        return round_up(width, size_t{2} * kVectorFloats) + kVectorFloats;
    }
};

// Cuts aligned arrays from a scratch area, one after another.
class Scratch {
public:
    explicit Scratch(std::byte* base) : base_(base) {}

    template <class T>
    T* take(size_t count) {
        T* array = reinterpret_cast<T*>(base_ + used_);
        used_ += round_up(count * sizeof(T), kVectorFloats * sizeof(float));
        return array;
    }

    [[nodiscard]] size_t used() const { return used_; }

private:
    std::byte* base_;
    size_t used_ = 0;
};

// Upper bounds on the scratch that a kernel takes.
struct ScratchBytes {
    size_t per_thread = 0;
    size_t shared = 0;

    void cover(ScratchBytes other) { *this = {std::max(per_thread, other.per_thread), std::max(shared, other.shared)}; }
};

// The threads and scratch memory that kernels run on. No kernel expects scratch to survive its call.
class Workers : public ThreadPool {
public:
    Workers(int threads, ScratchBytes bytes)
        : ThreadPool(threads),
          per_thread_(round_up(bytes.per_thread, system_page_bytes())),
          memory_(per_thread_ * threads + bytes.shared) {}

    // For light work on each row. Runs of rows keep to one thread, so a small batch wakes no other.
    template <class Body>
    void for_each_row(int rows, const Body& body) {
        constexpr int kRun = 8;
        for_each((rows + kRun - 1) / kRun, [&](int run, int thread) {
            for (int row = run * kRun; row < std::min(rows, (run + 1) * kRun); ++row) body(row, thread);
        });
    }

    [[nodiscard]] Scratch scratch(int thread) const { return Scratch(memory_.at(thread * per_thread_)); }
    [[nodiscard]] Scratch shared_scratch() const { return scratch(threads()); }

    Multiplier* multiplier = nullptr;  // to which matmuls and experts offer their products

private:
    size_t per_thread_;
    MappedMemory memory_;
};

}  // namespace reprise::cpu
