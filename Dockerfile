FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 1000 oprig && install --directory --owner oprig /data /cache /toolchains

FROM base AS api
COPY . /source
RUN pip install '/source[service]'
USER oprig
VOLUME /data
EXPOSE 8000
CMD ["oprig", "serve", "--host=0.0.0.0", "--data-dir=/data", "--workers=0"]

FROM base AS worker
# The first two are for the target vgf, the third is for Arm's FVPs, and the last for `runner: qemu`.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        libvulkan1 mesa-vulkan-drivers libatomic1 qemu-system-arm \
    && rm -rf /var/lib/apt/lists/*
# PyPI's own torch would bring gigabytes of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install torch==2.13.0 --index-url "$TORCH_INDEX"
COPY . /source
RUN pip install '/source[worker,vgf,tflite,pinned]'
USER oprig
CMD ["oprig", "worker"]
