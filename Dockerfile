FROM python:3.12-slim AS build
# For the library that sees native reads, which jobs need if they run in this image.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY . /source
RUN python -m venv /opt/cachemgr && /opt/cachemgr/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
RUN useradd --uid 10001 cachemgr && install -d -o cachemgr -g cachemgr /data
COPY --from=build /opt/cachemgr /opt/cachemgr
ENV PATH="/opt/cachemgr/bin:$PATH" CACHEMGR_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8765
# urllib3, unlike urllib, ignores the proxy variables that Docker may pass in.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib3, sys; sys.exit(urllib3.request('GET', 'http://127.0.0.1:8765/readyz').status != 200)"]
CMD ["cachemgr", "serve", "--host", "0.0.0.0"]
