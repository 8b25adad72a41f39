ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/snell UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --all-extras --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --all-extras --no-editable

FROM ${BASE}
RUN useradd --create-home --uid 10001 snell && install -d -o snell -m 700 /data
COPY --from=build /opt/snell /opt/snell
ENV PATH=/opt/snell/bin:$PATH SNELL_DATA_DIR=/data
USER 10001
WORKDIR /home/snell
# Kernels are compiled for the processor at hand; on another kind they are compiled again at first use.
RUN snell precompile
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/health', trust_env=False).raise_for_status()"]
CMD ["snell", "serve", "--host", "0.0.0.0"]
