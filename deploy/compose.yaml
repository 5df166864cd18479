# cp deploy/example.env deploy/.env, fill it in, then: docker compose -f deploy/compose.yaml up
# Only the stewards' pages are published, on loopback, and they need a sign-in.
x-regcheck: &regcheck
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  volumes:
    - state:/state
    - ${INCOMING:-../incoming}:/site/incoming:ro
  environment:
    REGCHECK_DATABASE_URL: postgresql://regcheck:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/regcheck
    REGCHECK_BASE_URL: ${REGCHECK_BASE_URL:-http://127.0.0.1:8420}
    REGCHECK_ALERT_URL: ${REGCHECK_ALERT_URL:-}
    WAREHOUSE_URL: ${WAREHOUSE_URL:-}
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: regcheck:${PREFECT_PASSWORD:?set it in deploy/.env}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: regcheck
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, regcheck]
      interval: 5s
      retries: 20

  prefect:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [prefect]
    restart: unless-stopped
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://regcheck:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: regcheck:${PREFECT_PASSWORD:?set it in deploy/.env}
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 30

  setup:
    <<: *regcheck
    command: [setup]
    restart: "no"
    depends_on:
      prefect: {condition: service_healthy}

  worker:
    <<: *regcheck
    command: [worker]
    deploy: {replicas: 2}
    depends_on:
      setup: {condition: service_completed_successfully}

  pages:
    <<: *regcheck
    command: [pages]
    ports: ["127.0.0.1:8420:8420"]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/health')"]
      interval: 30s

volumes:
  postgres:
  state:
