// The emulator is only as good as its twins of the GPU's instructions, so these compare them, bit for bit.
#ifdef REPRISE_EMULATOR
#include "tests/gpu_check/kernels/primitives.h"

#include <bit>

#include "tests/backends/bench.h"
#include "tests/backends/support.h"
#include "tests/emulator/device.h"

namespace reprise::test {
namespace {

using gpu::Primitive;
using Words = std::vector<uint32_t>;
using WordSource = uint32_t (*)(Random&);

uint32_t half_bits(float value) {
    return static_cast<uint32_t>(to_float16(value));
}

uint32_t any_bits(Random& random) {
    return random();
}

// From below the subnormal halves to beyond the largest. One in eight is a tie.
uint32_t float_near_halves(Random& random) {
    return (random() & 0x807FFC00) | pick(random, 127 - 27, 127 + 17) << 23;
}

uint32_t finite_halves(Random& random) {
    return (random() & 0x83FF83FF) | pick(random, 0, 30) << 26 | pick(random, 0, 30) << 10;
}

uint32_t float_for_reciprocal(Random& random) {
    return (random() & 0x7FFFFF) | pick(random, 127, 127 + 119) << 23;
}

// Their sums are exact, so that the GPU's way of rounding does not count.
uint32_t whole_halves(Random& random) {
    return half_bits(static_cast<float>(pick(random, -99, 99))) << 16 |
           half_bits(static_cast<float>(pick(random, -99, 99)));
}

uint32_t whole_float(Random& random) {
    return std::bit_cast<uint32_t>(static_cast<float>(pick(random, -99, 99)));
}

Words run_primitive(std::shared_ptr<gpu::Device> on, Primitive primitive, const Words& in, uint64_t descriptor) {
    Bench bench(std::move(on));
    const gpu::PrimitiveParams params{bench.put(in), bench.put(Words(gpu::kPrimitiveThreads * gpu::kPrimitiveOutputs)),
                                      descriptor, primitive};
    const char* const kernel = primitive >= Primitive::kBulkCopy ? "warpgroup_primitives" : "primitives";
    return bench.run<uint32_t>({{kernel, {}, params}}, params.target);
}

void check_twin(const char* name, Primitive primitive, WordSource source, uint64_t descriptor = 0) {
    CAPTURE(name, descriptor);
    Random random(1);
    Words in(4 * gpu::kPrimitiveInputs);
    for (uint32_t& word : in) word = source(random);
    const Words twin = run_primitive(emulator::open_device(90, 2), primitive, in, descriptor);
    CHECK(std::ssize(twin) - std::ranges::count(twin, 0U) > 7 * gpu::kPrimitiveThreads);
    CHECK(run_primitive(gpu_device(), primitive, in, descriptor) == twin);
}

// Offsets are in bytes. `swizzle` is 0 for none, and 1, 2 or 3 for 128, 64 or 32 bytes.
constexpr uint64_t descriptor_of(uint64_t leading, uint64_t stride, uint64_t swizzle) {
    return leading / 16 << 16 | stride / 16 << 32 | swizzle << 62;
}

bool has_warpgroups() {
    try {
        gpu_device()->record(std::array{gpu::Launch("warpgroup_primitives", {}, gpu::PrimitiveParams{})});
        return true;
    } catch (const std::exception&) {
        return false;
    }
}

}  // namespace

TEST_CASE("CUDA's primitives give the bits of their twins", "[.gpu]") {
    if (gpu_device()->info().api != "cuda") SKIP("the device is not CUDA's");
    if (!gpu_device()->info().has_matrix_units) SKIP("the device is older than these primitives");
    check_twin("shuffle", Primitive::kShuffle, any_bits);
    check_twin("byte permutation", Primitive::kPermute, any_bits);
    check_twin("dp4a", Primitive::kDot, any_bits);
    check_twin("conversion of halves", Primitive::kHalves, float_near_halves);
    check_twin("arithmetic on halves", Primitive::kHalfArithmetic, finite_halves);
    check_twin("reciprocal", Primitive::kReciprocal, float_for_reciprocal);
    check_twin("mma", Primitive::kMma, whole_halves);
    check_twin("mma of 32 bytes", Primitive::kMma32Bytes, any_bits);
    check_twin("mma of 16 bytes", Primitive::kMma16Bytes, any_bits);
    check_twin("mma of tf32", Primitive::kMmaTf32, whole_float);
    check_twin("cp.async", Primitive::kCopy, any_bits);
}

TEST_CASE("Hopper's primitives give the bits of their twins", "[.gpu]") {
    if (!has_warpgroups()) SKIP("the device or the build has no warpgroups");
    check_twin("bulk copy", Primitive::kBulkCopy, any_bits);
    for (const uint64_t descriptor :
         {descriptor_of(1024, 128, 0), descriptor_of(128, 256, 0), descriptor_of(16, 1024, 1),
          descriptor_of(16, 1024, 1) + 2, descriptor_of(16, 512, 2), descriptor_of(16, 256, 3)}) {
        check_twin("wgmma of 64", Primitive::kProduct64, whole_halves, descriptor);
    }
    check_twin("wgmma of 128", Primitive::kProduct128, whole_halves, descriptor_of(2048, 128, 0));
    check_twin("wgmma of 256", Primitive::kProduct256, whole_halves, descriptor_of(4096, 128, 0));
}

}  // namespace reprise::test
#endif
