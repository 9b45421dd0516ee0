# An image for a Ray node. From the repository's root: docker build -f configs/cluster/Dockerfile -t sayso .
# torch's wheels bring their own CUDA libraries, so the node needs only the driver.
FROM python:3.14-slim

# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY explain /src/explain
COPY serve /src/serve
RUN pip install --no-cache-dir "/src[serve,audio]" && rm -r /src

RUN useradd --create-home --uid 1000 sayso
USER 1000
WORKDIR /home/sayso
EXPOSE 8000
