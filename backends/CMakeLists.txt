find_package(hwy CONFIG REQUIRED)

reprise_library(backends)
target_link_libraries(reprise_backends PUBLIC reprise_sampling Threads::Threads hwy::hwy)

target_compile_options(reprise_backends PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno>)

# Kernels are built for AVX-512 with and without VNNI, AVX2, NEON and the baseline. The other sets add only build time.
target_compile_definitions(reprise_backends PUBLIC
    "HWY_DISABLED_TARGETS=(HWY_SCALAR|HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")

include(gpu/kernels.cmake)
include(cuda/kernels.cmake)
include(vulkan/vulkan.cmake)
include(cuda/cuda.cmake)
