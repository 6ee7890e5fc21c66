# Adds the Vulkan backend to reprise_backends, if the Vulkan headers and the shader compiler are there.
find_path(VULKAN_HEADERS vulkan/vulkan_core.h)
find_program(GLSLC glslc)
include(CMakeDependentOption)
cmake_dependent_option(REPRISE_VULKAN "Build the Vulkan backend" ON "LINUX;VULKAN_HEADERS;GLSLC" OFF)

# Adds to `target` the C++ function `getter`, which returns the SPIR-V of some kernels. The arguments that follow are
# entries as in gpu/kernels.cmake. An argument without a colon names the folder of those that follow it.
function(reprise_embed_shaders target getter)
    set(arrays "")
    set(entries "")
    foreach(entry ${ARGN})
        if(NOT entry MATCHES ":")
            set(folder ${entry})
            continue()
        endif()
        reprise_read_kernel(${entry} ${folder})
        set(words ${CMAKE_CURRENT_BINARY_DIR}/${kernel_name}.spv.inc)
        add_custom_command(OUTPUT ${words} DEPENDS ${kernel_file} DEPFILE ${words}.d
            COMMAND ${GLSLC} -fshader-stage=compute -std=460 --target-env=vulkan1.3 -O -mfmt=c -MD -MF ${words}.d
                    -I${PROJECT_SOURCE_DIR} ${kernel_flags} ${kernel_file} -o ${words})
        target_sources(${target} PRIVATE ${words})
        string(APPEND arrays "    static constexpr uint32_t ${kernel_name}[] =\n#include \"${words}\"\n;\n")
        string(APPEND entries "{\"${kernel_name}\", ${kernel_name}}, ")
    endforeach()
    configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/shaders.cpp.in ${getter}.cpp @ONLY)
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${getter}.cpp)
endfunction()

if(NOT REPRISE_VULKAN)
    get_target_property(sources reprise_backends SOURCES)
    list(FILTER sources EXCLUDE REGEX "/backends/vulkan/")
    set_target_properties(reprise_backends PROPERTIES SOURCES "${sources};${CMAKE_CURRENT_LIST_DIR}/absent.cpp")
    return()
endif()
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/absent.cpp PROPERTIES COMPILE_DEFINITIONS REPRISE_VULKAN)

# The kernels for cooperative matrices. cooperative_matrices.cpp knows their sizes too.
set(cooperative
    cooperative_matmul_1:cooperative_matmul.comp:TOKENS=1:WEIGHT_ROWS=16
    cooperative_matmul_1_lowbit:cooperative_matmul.comp:TOKENS=1:WEIGHT_ROWS=16:LOWBIT
    cooperative_matmul_16:cooperative_matmul.comp:TOKENS=16:WEIGHT_ROWS=32
    cooperative_matmul_16_lowbit:cooperative_matmul.comp:TOKENS=16:WEIGHT_ROWS=32:LOWBIT
    cooperative_matmul_64:cooperative_matmul.comp:TOKENS=64:WEIGHT_ROWS=128
    cooperative_matmul_64_lowbit:cooperative_matmul.comp:TOKENS=64:WEIGHT_ROWS=128:LOWBIT
    cooperative_attend_64:cooperative_attend.comp:HEAD=64
    cooperative_attend_128:cooperative_attend.comp:HEAD=128
    cooperative_attend_256:cooperative_attend.comp:HEAD=256
    cooperative_attend_q8_64:cooperative_attend.comp:HEAD=64:Q8
    cooperative_attend_q8_128:cooperative_attend.comp:HEAD=128:Q8
    cooperative_attend_q8_256:cooperative_attend.comp:HEAD=256:Q8
)
reprise_embed_shaders(reprise_backends embedded_shaders backends/gpu ${REPRISE_GPU_KERNELS} backends/vulkan ${cooperative})
target_include_directories(reprise_backends SYSTEM PRIVATE ${VULKAN_HEADERS})
target_link_libraries(reprise_backends PRIVATE ${CMAKE_DL_LIBS})
