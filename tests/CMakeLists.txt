find_package(Catch2 3 CONFIG REQUIRED)

# One test program for each library, from the folder of the same name.
foreach(name sampling backends engine config server)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
    if(sources)
        add_executable(test_${name} ${sources})
        target_link_libraries(test_${name} PRIVATE reprise_${name} Catch2::Catch2WithMain)
        target_compile_options(test_${name} PRIVATE -O1)
        add_test(NAME ${name} COMMAND test_${name})
    endif()
endforeach()

target_sources(test_engine PRIVATE backends/devices.cpp gpu_check/standin.cpp)
include(emulator/emulator.cmake)
target_link_libraries(test_backends PRIVATE emulator)
target_link_libraries(test_engine PRIVATE emulator)
if(REPRISE_VULKAN OR REPRISE_CUDA OR REPRISE_EMULATOR)
    add_subdirectory(gpu_check)
    add_test(NAME gpu_counts COMMAND gpu_check count 0 "0.8B,at 128k")
    set_tests_properties(gpu_counts PROPERTIES PASS_REGULAR_EXPRESSION "beside[^\n]* [1-9][0-9]+ launches")
endif()
add_subdirectory(fuzz)
add_subdirectory(spills)

# The backends' suite again on lavapipe, which is Vulkan on the CPU, at three subgroup sizes and with validation.
if(REPRISE_VULKAN)
    target_sources(test_backends PRIVATE vulkan/adapter_test.cpp vulkan/commands_test.cpp)
    target_include_directories(test_backends SYSTEM PRIVATE ${VULKAN_HEADERS})
    set(tools ${PROJECT_SOURCE_DIR}/.conda/test)
    set(lavapipe TEST_DEVICE=vulkan LD_LIBRARY_PATH=${tools}/lib
        VK_DRIVER_FILES=${tools}/share/vulkan/icd.d/lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json
        VK_LAYER_PATH=${tools}/share/vulkan/explicit_layer.d VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
        VK_LOADER_DEBUG=error)
    foreach(lanes 4 8 16)
        math(EXPR bits "32 * ${lanes}")
        add_test(NAME vulkan_${lanes} COMMAND test_backends --warn UnmatchedTestSpec "[device],[gpu]")
        set_tests_properties(vulkan_${lanes} PROPERTIES ENVIRONMENT "${lavapipe};LP_NATIVE_VECTOR_WIDTH=${bits}"
            FAIL_REGULAR_EXPRESSION "Validation (Error|Warning);ERROR" COST 1) # the longest, so they start first
    endforeach()
    add_test(NAME self_check COMMAND test_engine "[gpu]")
    add_test(NAME gpu_check COMMAND gpu_check vulkan 0 "whole models")
    add_test(NAME same_answer COMMAND gpu_check vulkan 0 "by default,random neighbours")
    add_test(NAME gpu_timing COMMAND gpu_check vulkan 0 "tiny Qwen3.5,1 stream,at 256")
    add_test(NAME gpu_sampler_timing COMMAND gpu_check vulkan 0 "sampling alone")
    add_test(NAME gpu_check_of_nothing COMMAND gpu_check vulkan 0 "no such words")
    set_tests_properties(self_check gpu_check same_answer gpu_timing gpu_sampler_timing gpu_check_of_nothing
        PROPERTIES ENVIRONMENT "${lavapipe}" FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)")
    set_tests_properties(gpu_check_of_nothing PROPERTIES PASS_REGULAR_EXPRESSION "gpu-check: nothing has")
endif()

# The backends' suite again on the emulator, which runs CUDA's kernels on the CPU.
if(REPRISE_EMULATOR)
    reprise_emulate_kernels(planted_kernel tests/emulator planted:planted.kernel)
    target_sources(test_backends PRIVATE emulator/faults_test.cpp)
    target_link_libraries(test_backends PRIVATE planted_kernel)

    # The two emulated GPUs differ only in their matrix units.
    add_test(NAME sm_90_steps COMMAND test_backends --warn UnmatchedTestSpec --rng-seed 1 "[device]")
    add_test(NAME sm_90 COMMAND test_backends --warn UnmatchedTestSpec --rng-seed 2 "[gpu]")
    add_test(NAME sm_80 COMMAND test_backends --warn UnmatchedTestSpec --rng-seed 3 "[units]")
    set_tests_properties(sm_90_steps sm_90 PROPERTIES ENVIRONMENT TEST_DEVICE=sm_90 COST 1)
    set_tests_properties(sm_80 PROPERTIES ENVIRONMENT TEST_DEVICE=sm_80)
    add_test(NAME int8_self_check COMMAND test_engine --warn UnmatchedTestSpec "[int8]")
    set_tests_properties(int8_self_check PROPERTIES ENVIRONMENT TEST_DEVICE=sm_80)
    add_test(NAME sm_90_primitives COMMAND gpu_check emulator 90 "primitives")
    set_tests_properties(sm_90_primitives PROPERTIES FAIL_REGULAR_EXPRESSION skipped)
    add_test(NAME sm_90_models COMMAND gpu_check emulator 90 "whole models")
    add_test(NAME sm_90_same_answer COMMAND gpu_check emulator 90 "random neighbours")
    add_test(NAME sm_80_same_answer COMMAND gpu_check emulator 80 "by default,random neighbours")

    add_executable(probe_emulated_server emulator/server.cpp $<TARGET_OBJECTS:reprise>)
    target_link_libraries(probe_emulated_server PRIVATE emulator reprise_server)
    add_dependencies(probe_emulated_server reprise)
    set(open_vulkan _ZN7reprise18open_vulkan_deviceEiSt8optionalImE)
    target_compile_definitions(probe_emulated_server PRIVATE OPEN_VULKAN="${open_vulkan}")
    target_link_options(probe_emulated_server PRIVATE LINKER:--wrap=${open_vulkan})
endif()

# Small programs through which the Python tests compare one part with its reference.
file(GLOB probes CONFIGURE_DEPENDS probes/*.cpp)
foreach(source ${probes})
    get_filename_component(name ${source} NAME_WE)
    add_executable(probe_${name} ${source})
    target_link_libraries(probe_${name} PRIVATE reprise_server)
    target_compile_options(probe_${name} PRIVATE -O0)
endforeach()

# For benchmarks/table.py.
if(LINUX AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    foreach(march haswell native)
        add_executable(ceilings_${march} EXCLUDE_FROM_ALL ../benchmarks/ceilings.cpp)
        target_link_libraries(ceilings_${march} PRIVATE reprise_platform)
        target_compile_options(ceilings_${march} PRIVATE -march=${march})
        set_target_properties(ceilings_${march} PROPERTIES UNITY_BUILD OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    endforeach()
endif()
