# NVIDIA's compiler, for machines that have no CUDA Toolkit.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cudart-static
