# Build from the root of the checkout:
#   docker build -f k8s/Dockerfile --build-arg DEVICE=cuda -t distgnn:cuda .
# torch's CUDA wheels bring their own libraries, so both images have the same base.
FROM python:3.14-slim

ARG DEVICE=cpu
# Triton builds its kernel launchers with a C compiler, at run time.
RUN case "$DEVICE" in \
        cpu) ;; \
        cuda) apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
            && rm -rf /var/lib/apt/lists/* ;; \
        *) echo "DEVICE must be cpu or cuda; it is '$DEVICE'." >&2; exit 2 ;; \
    esac

WORKDIR /src
COPY constraints.txt .
# The package index for torch alone. Without it, torch comes from pip's own index, with CUDA.
ARG TORCH_INDEX
RUN pip install --no-cache-dir -c constraints.txt --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch \
    && pip install --no-cache-dir -c constraints.txt torch 'ray[default]'
RUN [ "$DEVICE" = cpu ] || python -c 'import sys, torch; torch.version.cuda or sys.exit("This torch has no CUDA. Choose another TORCH_INDEX.")'
COPY . .
RUN pip install --no-cache-dir -c constraints.txt .

RUN useradd --create-home --uid 1000 distgnn
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 1000
ENV HOME=/home/distgnn
WORKDIR $HOME

# Without this file, Ray's head asks cloud metadata addresses where it runs, even with statistics off.
RUN echo '{}' > "$HOME/ray_bootstrap_config.yaml"
ENV RAY_USAGE_STATS_ENABLED=0
ENV RAY_USAGE_STATS_REPORT_URL=disabled://

# Some clusters inject the NVIDIA driver by capability, and others mount it at this path.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

CMD ["distgnn", "--help"]
