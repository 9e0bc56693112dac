# From the repository's root: docker build -f cluster/Dockerfile -t mgce-ray .
# Add --build-arg EXTRAS=sb3,onnx for the checkpoints that your studies use.
FROM python:3.11-slim
# KubeRay's probes need wget, and LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends wget libgomp1 && rm -rf /var/lib/apt/lists/*
ARG EXTRAS=learn
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY configs /source/configs
COPY mgce_ray /source/mgce_ray
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" && useradd --create-home ray
USER ray
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0
