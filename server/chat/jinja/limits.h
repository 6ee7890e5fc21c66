#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// Templates come with untrusted model files, so everything that they can use up is bounded here.
namespace reprise::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
inline constexpr size_t kMaxItems = size_t{1} << 20;
inline constexpr int64_t kMaxMemory = int64_t{512} << 20;
inline constexpr size_t kMaxSteps = 50'000'000;
inline constexpr size_t kBytesPerStep = 64;  // of text that is only copied or compared
inline constexpr int kMaxNesting = 200;      // of syntax, and of values
inline constexpr int kMaxRecursion = 1000;   // of evaluation

struct Error : std::runtime_error {
    explicit Error(const std::string& message) : std::runtime_error(message) {}
    Error(const std::string& message, int line)
        : std::runtime_error("chat template, line " + std::to_string(line) + ": " + message), complete(true) {}

    bool complete = false;  // needs no line number added
};

// The budget belongs to the thread, so that every string and list is counted without a handle to pass around.
void reset_budget();
void spend(size_t steps);
void take_memory(size_t bytes);
void return_memory(size_t bytes);

// Charges for memory, and for the work of filling it, so that no temporary or copy of a container escapes the budget.
template <typename T>
struct Counted {
    using value_type = T;

    Counted() = default;
    template <typename Other>
    Counted(const Counted<Other>& /*other*/) {}
    bool operator==(const Counted&) const = default;

    T* allocate(size_t count) {
        spend(1 + count * sizeof(T) / kBytesPerStep);
        take_memory(count * sizeof(T));
        return std::allocator<T>().allocate(count);
    }
    void deallocate(T* objects, size_t count) {
        return_memory(count * sizeof(T));
        std::allocator<T>().deallocate(objects, count);
    }
};

template <typename T>
using CountedVector = std::vector<T, Counted<T>>;

// Counts bytes against the budget for as long as it lives. A copy is charged for the work of copying them.
class Lease {
public:
    Lease() = default;
    explicit Lease(size_t bytes) { grow(bytes); }
    Lease(const Lease& other) : Lease(other.bytes_) { spend(bytes_ / kBytesPerStep); }
    Lease(Lease&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
    Lease& operator=(const Lease& other) { return *this = Lease(other); }
    Lease& operator=(Lease&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Lease() { return_memory(bytes_); }

    void grow(size_t bytes) {
        take_memory(bytes);
        bytes_ += bytes;
    }

private:
    size_t bytes_ = 0;
};

// One level of recursion.
class Descent {
public:
    Descent(int& depth, int limit) : depth_(depth) {
        if (depth_ >= limit) throw Error("the nesting is too deep");
        ++depth_;
    }
    Descent(const Descent&) = delete;
    Descent& operator=(const Descent&) = delete;
    ~Descent() { --depth_; }

private:
    int& depth_;
};

}  // namespace reprise::jinja
