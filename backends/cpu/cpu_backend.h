#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"
#include "backends/cpu/weights_on_disk.h"
#include "backends/program.h"

namespace reprise {

// The memory that make_cpu_backend() takes, before any state or page.
size_t cpu_backend_bytes(const Program& program, int threads, const WeightsOnDisk& disk = {});

// As in the traits of a CPU backend.
int cpu_max_rows(const Program& program);

// The instruction set that the kernels use on this machine.
std::string cpu_instruction_set();

// As in the traits of a CPU backend.
std::string cpu_arithmetic(const Program& program);

// Keeps every backend made from now on to AVX2. Throws on a CPU without it.
void limit_cpu_to_avx2();

// Reads and repacks the weights. Throws for shapes that the kernels cannot run.
std::unique_ptr<Backend> make_cpu_backend(Program program, int threads, const WeightsOnDisk& disk = {});

}  // namespace reprise
