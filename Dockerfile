# docker build --target cpu -t radish:cpu .
# docker build --target cuda -t radish:cuda .
# Both build for linux/amd64 and linux/arm64. See docs/install.md.

# Debian drops superseded versions, so a pinned package would soon break the build.
# hadolint global ignore=DL3008

FROM golang:1.27.3-bookworm AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends libzmq3-dev \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=unknown
RUN CGO_ENABLED=1 go build -tags libzmq -trimpath \
    -ldflags "-s -w -X radish/internal/version.Version=${VERSION}" -o radish ./cmd/radish

# NVRTC, cuBLASLt and NCCL come from NVIDIA's wheels, whose other files are left behind. The
# container runtime mounts the driver.
FROM python:3.13-slim-bookworm AS cuda-libraries
WORKDIR /cuda
ARG CUDA_WHEELS="nvidia-cuda-nvrtc==13.0.88 nvidia-cublas==13.0.2.14 nvidia-nccl-cu13==2.28.9"
# The list is meant to be split into words, and holds its own versions.
# hadolint ignore=SC2086,DL3013
RUN pip install --no-cache-dir --no-deps --only-binary :all: --target wheels ${CUDA_WHEELS} \
 && mkdir lib \
 && mv wheels/nvidia/*/lib/libnvrtc.so.* wheels/nvidia/*/lib/libnvrtc-builtins.so.* \
       wheels/nvidia/*/lib/libcublasLt.so.* wheels/nvidia/*/lib/libnccl.so.* wheels/*.dist-info lib/ \
 && rm -rf wheels

FROM debian:bookworm-slim AS runtime
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl libzmq5 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --no-create-home radish \
 && install -d -o radish -g radish /cache/models /cache/kernels
ENV HF_HOME=/cache/models \
    RADISH_KERNEL_CACHE=/cache/kernels \
    HEALTH_URL=http://127.0.0.1:30000/health
VOLUME ["/cache/models", "/cache/kernels"]
USER 10001:10001
EXPOSE 30000
# The start period covers a download. The retries outlast --watchdog-timeout, so that a stalled
# scheduler is restarted, which loses no request, before the container counts as unhealthy.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30m --retries=24 \
    CMD ["sh", "-c", "curl --fail --silent --show-error --insecure --noproxy '*' \"$HEALTH_URL\""]
ENTRYPOINT ["radish"]
CMD ["serve", "--host", "0.0.0.0", "--model-path", "HuggingFaceTB/SmolLM2-360M-Instruct"]

FROM runtime AS cpu
COPY --from=build /src/radish /usr/local/bin/radish

FROM runtime AS cuda
COPY --from=cuda-libraries /cuda/lib /usr/local/cuda/lib64
COPY --from=build /src/radish /usr/local/bin/radish
# With --runtime=nvidia, a container gets the GPUs that NVIDIA_VISIBLE_DEVICES names; --gpus and
# Kubernetes set their own value. GKE mounts the driver in /usr/local/nvidia.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/cuda/lib64:/usr/local/nvidia/lib64
