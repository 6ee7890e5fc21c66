# References that the end-to-end tests compare Reprise with, and the linters. Never needed to serve.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - transformers=5.17
  - gguf
  - jinja2
  - jsonschema
  - openai
  - prometheus_client
  - pytest
  - python-xxhash
  - llama.cpp=*=cpu*
  - mesa-lavapipe
  - vulkan-validation-layers
  - clang-22
  - clang-tools=22
  - ruff
  - mypy
  - shellcheck
  - pip
  - pip:
      - rwkv==0.8.32
      - anthropic==2.25.0
      - langchain-openai==1.3.4
      - litellm==1.103.7
