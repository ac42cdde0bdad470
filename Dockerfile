# One service of compose.yaml. The base is any Debian with Python 3.11 and its venv module.
ARG BASE_IMAGE=python:3.11-slim

# What every service needs. constraints.txt says which versions.
FROM ${BASE_IMAGE} AS common
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY constraints.txt /opt/
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --home-dir /scratch diffbench \
 && install -d -o diffbench /scratch /secrets/client /secrets/peer /secrets/database \
 && python3 -m venv /opt/venv \
 && pip install -c /opt/constraints.txt \
    grpcio grpcio-health-checking grpcio-reflection ml-dtypes msgspec numpy onnx protobuf psutil \
    threadpoolctl

# Apart from the libraries, so that an edit of the source installs none of them again.
FROM common AS package
RUN pip install hatchling
COPY . /source
RUN pip install --no-build-isolation --no-deps --prefix /package /source \
 && install -m 755 /source/docker/* /package/bin/

FROM common
# What this service needs besides. With a VERSION it is one package, which gets that release.
ARG PACKAGES
ARG VERSION
# NVIDIA's wheels keep their libraries where the loader does not look.
RUN set -ef; \
    if [ -n "$VERSION" ]; then pip install "$PACKAGES==$VERSION"; \
    elif [ -n "$PACKAGES" ]; then pip install -c /opt/constraints.txt $PACKAGES; fi; \
    find /opt/venv -type d -path '*/nvidia/*/lib' > /etc/ld.so.conf.d/nvidia.conf; ldconfig
COPY --from=package /package /opt/venv
# One BLAS thread, as in a local bench.
ENV TMPDIR=/scratch OPENBLAS_NUM_THREADS=1
USER 10001
WORKDIR /scratch
# Seldom, because each check starts a process beside the runs that are being timed.
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m CMD ["probe"]
ENTRYPOINT ["start-afresh"]
