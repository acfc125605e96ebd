# Targets: gpu (the default) and cpu. See docs/hospital/setting-up.md.
ARG BASE=debian:12.12-slim

FROM ${BASE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

FROM python AS build-cpu
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-pip python3-venv \
    && python3 -m venv --without-pip /opt/sentinode
WORKDIR /source
COPY . .
ARG PIP_INDEX_URL
# The optional secret `ca` is a CA bundle, for a network that signs its own connections.
RUN --mount=type=secret,id=ca sh docker/install slide,server

FROM build-cpu AS build-gpu
# tensorrt, or rtx for TensorRT-RTX.
ARG GPU_EXTRA=tensorrt
ARG PIP_INDEX_URL
RUN --mount=type=secret,id=ca sh docker/install "slide,server,${GPU_EXTRA}"

FROM python AS runtime
RUN useradd --uid 10001 --no-create-home --home-dir /cache sentinode && install --directory --mode 1777 /cache
COPY docker/healthcheck.py /opt/healthcheck.py
# Whatever is written goes to /cache, so the root can be read-only.
ENV PATH=/opt/sentinode/bin:/usr/bin:/bin \
    HOME=/cache \
    TMPDIR=/cache \
    SENTINODE_CACHE=/cache \
    SENTINODE_HOST=0.0.0.0
USER 10001
WORKDIR /cache
VOLUME /cache
EXPOSE 8000
# A first TensorRT engine can take minutes to build.
HEALTHCHECK --interval=15s --timeout=10s --start-period=15m CMD ["python3", "-I", "/opt/healthcheck.py"]
ENTRYPOINT ["sentinode"]
CMD ["serve", "pcam-small"]

FROM runtime AS cpu
COPY --from=build-cpu /opt/sentinode /opt/sentinode

FROM runtime AS gpu
COPY --from=build-gpu /opt/sentinode /opt/sentinode
# NVIDIA's container runtime refuses to start it under an older driver (below 580), and says why.
ENV NVIDIA_REQUIRE_CUDA="cuda>=13.0" \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
