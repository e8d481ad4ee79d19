# The distributed shape, with Jaeger to look at. docs/operate.md says how to make the .env that it needs.

x-tracejudge: &tracejudge
  build: .
  restart: unless-stopped
  stop_grace_period: 45s
  volumes:
    - ./deploy/tracejudge.yaml:/etc/tracejudge/tracejudge.yaml:ro
  environment:
    TRACEJUDGE_CONFIG: /etc/tracejudge/tracejudge.yaml
    DATABASE_URL: postgresql://tracejudge:${POSTGRES_PASSWORD:?set it in .env, see docs/operate.md}@postgres:5432/tracejudge
    BROKER_URL: redis://redis:6379/0
    BACKEND_URL: http://jaeger:4318
    INGEST_TOKEN: ${INGEST_TOKEN:?set it in .env, see docs/operate.md}
    CONSOLE_TOKEN: ${CONSOLE_TOKEN:?set it in .env, see docs/operate.md}
    ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
    ANTHROPIC_WORKSPACE_ID: ${ANTHROPIC_WORKSPACE_ID:-}
    OPENAI_API_KEY: ${OPENAI_API_KEY:-}
    # For judges on a cloud. A variable without a value is passed on only if it is set, in .env or in the shell.
    AWS_REGION:
    AWS_DEFAULT_REGION:
    AWS_BEARER_TOKEN_BEDROCK:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    ANTHROPIC_BEDROCK_BASE_URL:
    CLOUD_ML_REGION:
    GOOGLE_CLOUD_LOCATION:
    ANTHROPIC_VERTEX_PROJECT_ID:
    GOOGLE_CLOUD_PROJECT:
    GOOGLE_APPLICATION_CREDENTIALS:
    ANTHROPIC_VERTEX_BASE_URL:
    AZURE_OPENAI_ENDPOINT:
    AZURE_OPENAI_API_KEY:
    ANTHROPIC_FOUNDRY_BASE_URL:
    ANTHROPIC_FOUNDRY_API_KEY:
    AZURE_TENANT_ID:
    AZURE_CLIENT_ID:
    AZURE_CLIENT_SECRET:
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8319/readyz')"]
    interval: 10s
    timeout: 5s
    start_period: 60s
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  sampler:
    <<: *tracejudge
    command: [serve, --role, sampler, --health, "127.0.0.1:8319"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]

  worker:
    <<: *tracejudge
    command: [serve, --role, worker, --health, "127.0.0.1:8319"]

  scheduler:
    <<: *tracejudge
    command: [serve, --role, scheduler, --health, "127.0.0.1:8319"]

  console:
    <<: *tracejudge
    command: [serve, --role, console, --health, "127.0.0.1:8319"]
    ports: ["127.0.0.1:8318:8318"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tracejudge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, see docs/operate.md}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tracejudge]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds only ids of work that the database also knows, so it needs no disk.
    command: [redis-server, --save, ""]

  jaeger:
    image: jaegertracing/jaeger:2.20.0
    restart: unless-stopped
    # The UI, and OTLP over HTTP for the application's own exporter.
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:14318:4318"]

volumes:
  database:
