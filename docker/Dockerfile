# From the repository's root: docker build -f docker/Dockerfile --target cpu|vulkan|cuda|router .
ARG BASE=docker.io/library/debian:trixie-slim

FROM ${BASE} AS base
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home reprise

FROM base AS tools
RUN apt-get update && apt-get install -y --no-install-recommends curl && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY run environment.yml ./
ENV CUDAARCHS=none
RUN ./run setup

FROM tools AS build
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache \
    ./run package && mkdir /opt/reprise && tar -xzf build/reprise-*.tar.gz -C /opt/reprise --strip-components=1

FROM tools AS build-cuda
ARG CUDA_ARCHITECTURES="75;80;86;89;90;100;120"
ENV CUDAARCHS=${CUDA_ARCHITECTURES}
COPY backends/cuda/environment.yml backends/cuda/
RUN ./run setup
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache \
    ./run package && mkdir /opt/reprise && tar -xzf build/reprise-*.tar.gz -C /opt/reprise --strip-components=1

FROM base AS runtime
RUN install -d -o reprise -g reprise /models /cache && ln -s /opt/reprise/bin/reprise /usr/local/bin/
COPY docker/healthcheck.sh /usr/local/bin/reprise-healthcheck
ENV REPRISE_HOST=0.0.0.0 REPRISE_CACHE_DIR=/cache HF_HOME=/models REPRISE_WEIGHTS_DIR=/models/weights
USER 10001:10001
VOLUME ["/models", "/cache"]
EXPOSE 8080
# The first start may have a large model to download.
HEALTHCHECK --interval=10s --timeout=5s --start-period=1h CMD ["reprise-healthcheck"]
ENTRYPOINT ["reprise"]
CMD ["serve"]

# Mesa drives AMD and Intel GPUs. NVIDIA's runtime brings its own driver, which needs EGL and Xext.
# Debian 13's own Mesa has no cooperative matrices for RDNA4, so that base takes it from backports.
FROM runtime AS vulkan
USER root
RUN if grep -qx VERSION_CODENAME=trixie /etc/os-release; then \
        echo "deb http://deb.debian.org/debian trixie-backports main" >/etc/apt/sources.list.d/backports.list; \
        set -- --target-release trixie-backports; \
    fi \
    && apt-get update && apt-get install -y --no-install-recommends "$@" libvulkan1 mesa-vulkan-drivers libegl1 libxext6 \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001
COPY --from=build /opt/reprise /opt/reprise
ENV REPRISE_BACKEND=vulkan NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility

# The CUDA runtime is inside the program, and NVIDIA's container runtime brings the driver.
FROM runtime AS cuda
COPY --from=build-cuda /opt/reprise /opt/reprise
ENV REPRISE_BACKEND=cuda NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0"

FROM base AS router
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/router && /opt/router/bin/pip install --no-cache-dir vllm-router==0.1.17
USER 10001:10001
ENTRYPOINT ["/opt/router/bin/vllm-router"]

# Last, so that it is the default.
FROM runtime AS cpu
COPY --from=build /opt/reprise /opt/reprise
ENV REPRISE_BACKEND=cpu
