# For `./run fuzz` and `./run sanitize` only: what puts source lines in their reports.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llvm-tools=22
