find_package(CLI11 CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

reprise_library(config)
target_link_libraries(reprise_config PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus)
