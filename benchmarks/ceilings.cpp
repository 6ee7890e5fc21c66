// Prints what all of this machine's cores can do at most, as JSON: bytes read, and int8 and float multiply-adds, per
// second. Built by table.py, with -march set to the instruction set that the servers use.
#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>

#include "platform/mapped_memory.h"
#include "platform/resources.h"
#include "platform/thread_pool.h"

namespace {

using reprise::ThreadPool;

#ifdef __AVX512VNNI__
using Vector = __m512i;

Vector multiply(Vector sum, Vector x) {
    return _mm512_dpbusd_epi32(sum, x, x);
}

Vector multiply_floats(Vector sum, Vector x) {
    return _mm512_castps_si512(
        _mm512_fmadd_ps(_mm512_castsi512_ps(x), _mm512_castsi512_ps(x), _mm512_castsi512_ps(sum)));
}
#else
using Vector = __m256i;

// AVX2 adds and widens in further instructions, which this leaves out.
Vector multiply(Vector /*sum*/, Vector x) {
    asm volatile("" : "+v"(x));
    return _mm256_maddubs_epi16(x, x);
}

Vector multiply_floats(Vector sum, Vector x) {
    return _mm256_castps_si256(
        _mm256_fmadd_ps(_mm256_castsi256_ps(x), _mm256_castsi256_ps(x), _mm256_castsi256_ps(sum)));
}
#endif

// The best rate of several runs, in each of which the threads together do `work`.
template <class Body>
double best_rate(ThreadPool& threads, double work, const Body& body) {
    double best = 0;
    for (int run = 0; run < 15; ++run) {
        const auto began = std::chrono::steady_clock::now();
        threads.for_each(threads.threads(), [&](int task, int /*thread*/) { body(task); });
        best = std::max(best, work / std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    }
    return best;
}

// A core keeps more loads in flight when it prefetches, and when it reads several places at once.
double read_rate(ThreadPool& threads) {
    constexpr size_t kBytes = size_t{1000} << 20;
    constexpr size_t kAheadBytes = 6144;
    constexpr size_t kAhead = kAheadBytes / sizeof(Vector);
    const reprise::MappedMemory memory(kBytes + kAheadBytes, reprise::PageSize::kHuge);
    std::memset(memory.at(), 1, kBytes);
    double best = 0;
    for (const size_t places : {1, 2, 3}) {
        const size_t length = kBytes / sizeof(Vector) / threads.threads() / places;
        best = std::max(best, best_rate(threads, kBytes, [&](int task) {
                            const Vector* own = memory.at<Vector>() + task * places * length;
                            Vector all{};
                            for (size_t i = 0; i < length; ++i) {
                                for (size_t place = 0; place < places; ++place) {
                                    __builtin_prefetch(own + place * length + i + kAhead);
                                    all |= own[place * length + i];
                                }
                            }
                            asm volatile("" : : "v"(all));
                        }));
    }
    return best;
}

template <Vector (*kMultiply)(Vector, Vector)>
double multiply_rate(ThreadPool& threads, size_t value_bytes) {
    constexpr int kChains = 12;
    constexpr size_t kRounds = 5'000'000;
    return best_rate(threads, 1.0 * kRounds * kChains * sizeof(Vector) / value_bytes * threads.threads(),
                     [](int /*task*/) {
                         Vector sums[kChains]{};
                         for (size_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
                             for (Vector& sum : sums) {
                                 sum = kMultiply(sum, Vector{0x3F800000});
                                 asm volatile("" : "+v"(sum));
                             }
                         }
                     });
}

}  // namespace

int main() {
    ThreadPool threads(reprise::usable_cores());
    std::printf("{\"bytes\": %.0f, \"int8_multiply_adds\": %.0f, \"float_multiply_adds\": %.0f}\n", read_rate(threads),
                multiply_rate<multiply>(threads, 1), multiply_rate<multiply_floats>(threads, sizeof(float)));
}
