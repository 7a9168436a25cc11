# BASE may be any Debian image with Python 3.14, and its venv module.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv /opt/svmd \
 && /opt/svmd/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[cluster,onnx]" \
 && /opt/svmd/bin/pip uninstall --yes pip
# Remove unused files: the libraries' tests, headers and sources, and Arrow Flight.
RUN cd /opt/svmd/lib/python3*/site-packages \
 && find . -type d -name tests -prune -exec rm -rf {} + \
 && find . -type f -regextype posix-extended -regex '.*[.](a|h|hpp|cc|cpp|pyx|pxd|pxi)' -delete \
 && rm -rf onnx/backend/test onnx/test pyarrow/*flight*
# Strip the libraries that are distributed with debug symbols.
RUN apt-get update --quiet && apt-get install --quiet --yes --no-install-recommends binutils \
 && cd /opt/svmd/lib/python3*/site-packages \
 && strip --strip-unneeded llvmlite/binding/libllvmlite.so ml_dtypes/*.so uvloop/*.so
RUN /opt/svmd/bin/python /source/scripts/precompile.py /opt/svmd/precompiled

FROM ${BASE}
COPY --from=build /opt/svmd /opt/svmd
RUN useradd --uid 10001 --no-create-home --home-dir /data svmd && install -d -m 700 -o svmd /data
ENV PATH=/opt/svmd/bin:$PATH SVMD_HOST=0.0.0.0 SVMD_DATA_DIR=/data
ENV SVMD_PRECOMPILED=/opt/svmd/precompiled NUMBA_CACHE_DIR=/data/compiled
USER 10001
VOLUME /data
EXPOSE 50051 8080
HEALTHCHECK --interval=5s --timeout=5s --start-period=120s CMD ["svmd", "health"]
CMD ["svmd", "serve"]
