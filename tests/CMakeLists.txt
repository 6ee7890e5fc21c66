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

# Small programs through which the Python tests compare one part with its reference.
file(GLOB probes CONFIGURE_DEPENDS probes/*.cpp)
foreach(source ${probes})
    get_filename_component(name ${source} NAME_WE)
    add_executable(probe_${name} ${source})
    target_link_libraries(probe_${name} PRIVATE reprise_server)
    target_compile_options(probe_${name} PRIVATE -O0)
endforeach()
