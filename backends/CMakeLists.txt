find_package(hwy CONFIG REQUIRED)

reprise_library(backends)
target_link_libraries(reprise_backends PUBLIC reprise_sampling Threads::Threads hwy::hwy)
