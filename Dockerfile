# For GPUs (docker run --gpus all) and for CPUs. Torch brings its own CUDA libraries, so the base
# needs only Python 3.10 or later, with venv.
ARG BASE_IMAGE=python:3.12-slim-bookworm
FROM ${BASE_IMAGE}

# Torch asks for a user name, which a container that is run with --user may not have.
ENV PATH=/opt/venv/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    HOME=/tmp \
    USER=metadelta \
    HF_HOME=/weights \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# PyPI's torch needs a card of compute capability 7.5 or more. --build-arg TORCH_BUILD=cu126 is for
# older cards and drivers, and TORCH_BUILD=cpu leaves CUDA out.
ARG TORCH_BUILD=""

# The libraries come first, so that a change to the code does not install them again.
COPY setup.cfg /src/
RUN python3 -m venv /opt/venv \
    && if [ -n "$TORCH_BUILD" ]; then \
        pip install --index-url "https://download.pytorch.org/whl/$TORCH_BUILD" torch torchvision; \
    fi \
    && python -c "import configparser as c; p = c.ConfigParser(); p.read('/src/setup.cfg'); print(p['options']['install_requires'])" > /src/requirements.txt \
    && pip install --no-cache-dir --requirement /src/requirements.txt

COPY . /src
RUN pip install --no-cache-dir --no-deps /src

# --build-arg BAKE_PRESET=default puts that preset's weights in the image.
ARG BAKE_PRESET=""
RUN mkdir -p /weights /out \
    && if [ -n "$BAKE_PRESET" ]; then metadelta data weights --preset "$BAKE_PRESET"; fi \
    && chmod -R a+rwX /weights /out \
    && find /tmp -mindepth 1 -delete

# There is no USER, since Codabench mounts an output folder that only root can write to. Elsewhere,
# run the image with --user.
WORKDIR /out
# No ENTRYPOINT: a challenge platform runs its own command in this image.
CMD ["metadelta", "--help"]
