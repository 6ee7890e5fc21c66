# Adds the CUDA backend to reprise_backends, if it is asked for. Only kernels go through nvcc.
option(REPRISE_CUDA "Build the CUDA backend" OFF)
set(REPRISE_CUDA_ARCHITECTURES 80 CACHE STRING "Compute capabilities to compile for; newer GPUs use PTX")
option(REPRISE_CUDA_STRICT "Fail if a CUDA kernel spills registers" OFF)
if(NOT REPRISE_CUDA)
    return()
endif()

# CUDAARCHS often has suffixes, as in 90a or 86-real. Here the kernels decide those, so only the numbers count.
list(TRANSFORM REPRISE_CUDA_ARCHITECTURES REPLACE "^([0-9]+)[af]?(-real|-virtual)?$" \\1 OUTPUT_VARIABLE capabilities)
foreach(number IN LISTS capabilities)
    if(NOT number MATCHES "^[0-9][0-9][0-9]?$" OR number LESS 75)
        message(FATAL_ERROR "CUDAARCHS has ${number}, but takes compute capabilities of 75 or more, as in 86;90")
    endif()
endforeach()
list(REMOVE_DUPLICATES capabilities)
list(SORT capabilities COMPARE NATURAL)
set(REPRISE_CUDA_CAPABILITIES ${capabilities} CACHE INTERNAL "")

find_package(CUDAToolkit 12.3 REQUIRED)

# Makes `output` from the kernel that reprise_read_kernel() read last. The other arguments are nvcc's.
function(reprise_nvcc output)
    set(flags -x cu -std=c++20 -O2 -fmad=false -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIE -I${PROJECT_SOURCE_DIR}
        -diag-suppress=177,550 -Xptxas=--warn-on-spills)
    if(REPRISE_CUDA_STRICT)
        list(APPEND flags -Xptxas=--warning-as-error)
    endif()
    add_custom_command(OUTPUT ${output} DEPENDS ${kernel_file} DEPFILE ${output}.d VERBATIM
        COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} ${ARGN} ${kernel_flags} -DKERNEL_NAME=reprise_${kernel_name}
                -MD -MF ${output}.d ${kernel_file} -o ${output})
endfunction()

# Sets `result` to nvcc's targets for a kernel that needs compute capability `least`.
function(reprise_cuda_targets result least)
    set(targets "")
    foreach(number ${REPRISE_CUDA_CAPABILITIES})
        # From 10.0 on, nvcc has another front end, whose code for tensor_attend_256 spills. So those take 9.0's PTX.
        set(source ${number})
        if(number GREATER 90)
            set(source 90)
        elseif(number LESS least)
            set(source ${least})
        endif()
        if(NOT targets)
            set(targets -gencode=arch=compute_${source},code=compute_${source})
        endif()
        if(NOT number LESS least)
            list(APPEND targets -gencode=arch=compute_${source},code=sm_${number})
        endif()
    endforeach()
    set(${result} ${targets} PARENT_SCOPE)
endfunction()

# Adds to `target` the C++ function `getter`, which returns some kernels. The other arguments are as for
# reprise_embed_shaders(). Kernels whose names start with warpgroup_ are for compute capability 9.0 alone, and only those
# of backends/gpu are for 7.5.
function(reprise_embed_cuda_kernels target getter)
    set(declarations "")
    set(entries "")
    foreach(entry ${ARGN})
        if(NOT entry MATCHES ":")
            set(folder ${entry})
            if(folder STREQUAL backends/gpu)
                reprise_cuda_targets(targets 75)
            else()
                reprise_cuda_targets(targets 80)
            endif()
            continue()
        endif()
        reprise_read_kernel(${entry} ${folder})
        set(object ${CMAKE_CURRENT_BINARY_DIR}/${kernel_name}.cu.o)
        if(NOT kernel_name MATCHES ^warpgroup_)
            reprise_nvcc(${object} -c ${targets})
        elseif(90 IN_LIST REPRISE_CUDA_CAPABILITIES)
            reprise_nvcc(${object} -c -gencode=arch=compute_90a,code=sm_90a)
        else()
            continue()
        endif()
        target_sources(${target} PRIVATE ${object})
        string(APPEND declarations "extern \"C\" const Kernel reprise_${kernel_name}_entry;\n")
        string(APPEND entries "&reprise_${kernel_name}_entry, ")
    endforeach()
    configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel_table.cpp.in ${getter}.cpp @ONLY)
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${getter}.cpp)
endfunction()

reprise_embed_cuda_kernels(reprise_backends kernel_table backends/gpu ${REPRISE_GPU_KERNELS}
    backends/cuda ${REPRISE_TENSOR_KERNELS} ${REPRISE_WARPGROUP_KERNELS})
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cuda_device.cpp PROPERTIES COMPILE_DEFINITIONS REPRISE_CUDA
    COMPILE_OPTIONS "-isystem$<JOIN:${CUDAToolkit_INCLUDE_DIRS},;-isystem>")
# The static runtime looks for the driver only when it is first called.
target_link_libraries(reprise_backends PRIVATE $<LINK_ONLY:CUDA::cudart_static>)
