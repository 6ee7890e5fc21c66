# Only the header: the package's own target adds TLS and compression, which are unused and slow to compile.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)

reprise_library(server)
target_include_directories(reprise_server SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(reprise_server PUBLIC reprise_engine reprise_config PRIVATE prometheus-cpp::core)
include(web/web.cmake)

add_executable(reprise main.cpp)
target_link_libraries(reprise PRIVATE reprise_server)
