# Adds the CUDA backend to reprise_backends, if it is asked for. Only kernels go through nvcc.
option(REPRISE_CUDA "Build the CUDA backend" OFF)
set(REPRISE_CUDA_ARCHITECTURES 80 CACHE STRING "Compute capabilities to compile for; newer GPUs use PTX")
option(REPRISE_CUDA_STRICT "Fail if a CUDA kernel spills registers" OFF)
if(NOT REPRISE_CUDA)
    return()
endif()

find_package(CUDAToolkit 12.3 REQUIRED)
set(flags -x cu -std=c++20 -O2 -fmad=false -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIE -I${PROJECT_SOURCE_DIR}
    -diag-suppress=177,550 -Xptxas=--warn-on-spills)
if(REPRISE_CUDA_STRICT)
    list(APPEND flags -Xptxas=--warning-as-error)
endif()
set(targets "")
foreach(number ${REPRISE_CUDA_ARCHITECTURES})
    list(APPEND targets -gencode=arch=compute_${number},code=sm_${number})
endforeach()
list(GET REPRISE_CUDA_ARCHITECTURES 0 oldest)
list(APPEND targets -gencode=arch=compute_${oldest},code=compute_${oldest})

set(declarations "")
set(entries "")
macro(reprise_compile_kernels folder)
    foreach(entry ${ARGN})
        reprise_read_kernel(${entry} ${folder})
        set(object ${CMAKE_CURRENT_BINARY_DIR}/${kernel_name}.cu.o)
        add_custom_command(OUTPUT ${object} DEPENDS ${kernel_file} DEPFILE ${object}.d VERBATIM
            COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} ${targets} ${kernel_flags}
                    -DKERNEL_NAME=reprise_${kernel_name} -MD -MF ${object}.d -c ${kernel_file} -o ${object})
        target_sources(reprise_backends PRIVATE ${object})
        string(APPEND declarations "extern \"C\" const Kernel reprise_${kernel_name}_entry;\n")
        string(APPEND entries "&reprise_${kernel_name}_entry, ")
    endforeach()
endmacro()
reprise_compile_kernels(gpu ${REPRISE_GPU_KERNELS})
reprise_compile_kernels(cuda ${REPRISE_TENSOR_KERNELS})
if(90 IN_LIST REPRISE_CUDA_ARCHITECTURES)
    set(targets -gencode=arch=compute_90a,code=sm_90a)
    reprise_compile_kernels(cuda ${REPRISE_WARPGROUP_KERNELS})
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/kernel_table.cpp.in kernel_table.cpp @ONLY)

target_sources(reprise_backends PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel_table.cpp)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cuda_device.cpp PROPERTIES COMPILE_DEFINITIONS REPRISE_CUDA
    COMPILE_OPTIONS "-isystem$<JOIN:${CUDAToolkit_INCLUDE_DIRS},;-isystem>")
# The static runtime looks for the driver only when it is first called.
target_link_libraries(reprise_backends PRIVATE $<LINK_ONLY:CUDA::cudart_static>)
