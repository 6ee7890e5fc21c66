#include "backends/cpu/cpu_backend.h"

#include <hwy/targets.h>

#include <algorithm>
#include <stdexcept>

#include "backends/cpu/cpu_partition.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/runner/runner.h"

namespace reprise {
namespace {

// Raise this with any change to the bits or the layout of states, records or pages: they are saved to disk.
constexpr int kArithmeticVersion = 2;

}  // namespace

size_t cpu_backend_bytes(const Program& program, int threads, const WeightsOnDisk& disk) {
    return cpu::CpuPartition::bytes_for(program, cpu_max_rows(program), threads, disk);
}

// An expert sees only a few of a step's rows, so it takes more of them to pay for reading its weights.
int cpu_max_rows(const Program& program) {
    return ops_of<ExpertsOp>(program).empty() ? 256 : 1024;
}

std::string cpu_instruction_set() {
    return HWY_ARCH_ARM_A64 ? "Arm NEON" : hwy::TargetName(cpu::running_target());  // all of Arm gives equal bits
}

std::string cpu_arithmetic(const Program& program) {
    const bool rounds = std::ranges::count(program.matrices, WeightType::kBF16, &Matrix::type) > 0 &&
                        cpu::tile_traits(WeightType::kBF16).input != cpu::tile_traits(WeightType::kF32).input;
    return "cpu " + std::to_string(kArithmeticVersion) + " " + cpu_instruction_set() + (rounds ? " bf16" : "");
}

void limit_cpu_to_avx2() {
    if ((hwy::SupportedTargets() & HWY_AVX2) == 0) throw std::runtime_error("this CPU does not have AVX2");
    // Better targets have lower bits. A later call of hwy::SupportedTargets() would put them back in use.
    hwy::DisableTargets(HWY_AVX2 - 1);
}

std::unique_ptr<Backend> make_cpu_backend(Program program, int threads, const WeightsOnDisk& disk) {
    check_sizes(program);
    const BackendTraits traits{.max_rows = cpu_max_rows(program), .arithmetic = cpu_arithmetic(program)};
    auto partition = std::make_unique<cpu::CpuPartition>(std::move(program), traits.max_rows, threads, disk);
    const Program& loaded = partition->program();
    Pipeline pipeline{.draft = loaded.draft ? partition->make_stage(loaded.draft->ops) : nullptr};
    pipeline.trunk.push_back(partition->make_trunk_stage());
    pipeline.partitions.push_back(std::move(partition));
    return make_runner(std::move(pipeline), traits);
}

}  // namespace reprise
