# Everything needed to build and run Reprise. Test and lint tools are in tests/environment.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cmake
  - ninja
  - ccache
  - pkg-config
  - gxx=14
  - binutils
  - sysroot_linux-64=2.28
  - catch2=3
  - cli11=2
  - cpp-httplib=0.43
  - libcurl
  - libhwy>=1.3,<1.5
  - libutf8proc
  - libvulkan-headers
  - libvulkan-loader
  - llguidance=1.7.0
  - nlohmann_json=3.12
  - openssl
  - pcre2
  - prometheus-cpp=1.3
  - shaderc
  - spdlog=1.17
  - tomlplusplus=3
  - xxhash
  - zlib
