find_package(CLI11 CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

reprise_library(config)
target_link_libraries(reprise_config PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus)
target_compile_definitions(reprise_config PRIVATE REPRISE_VERSION="${PROJECT_VERSION}")
# Run once at start-up, so quick compiling matters more than quick code.
target_compile_options(reprise_config PRIVATE -O0)
