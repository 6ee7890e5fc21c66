#pragma once

#include <span>

namespace reprise::cuda {

struct Kernel {
    const char* name;
    const void* function;
    int threads;
    int dynamic_shared_bytes;
};

// Every kernel in this build. cuda.cmake writes the definition.
std::span<const Kernel* const> kernel_table();

}  // namespace reprise::cuda
