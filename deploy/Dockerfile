# Build from the project's root: docker build -f deploy/Dockerfile .
FROM python:3.11-slim

COPY pyproject.toml README.md /src/
COPY regcheck /src/regcheck
RUN pip install --no-cache-dir "/src[postgres,estimators]" \
    && useradd --create-home --uid 10001 regcheck \
    && install -d -o regcheck -m 700 /state \
    && install -d /site/incoming

COPY flows /site/flows
COPY schemas /site/schemas
COPY deploy/start deploy/apply.py deploy/prefect.yaml /site/deploy/
# The example model's reference.
COPY regcheck/demo/flights.parquet /site/regcheck/demo/

USER regcheck
ENV REGCHECK_SITE=/site REGCHECK_HOME=/state LISTEN_HOST=0.0.0.0
WORKDIR /site
ENTRYPOINT ["/site/deploy/start"]
