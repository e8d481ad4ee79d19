# The configuration of every service in docker-compose.yml.
database: ${DATABASE_URL}
broker: ${BROKER_URL}
listen:
  http: "0.0.0.0:4318"
  grpc: "0.0.0.0:4317"
  console: "0.0.0.0:8318"
  ingest_token: ${INGEST_TOKEN}
  console_token: ${CONSOLE_TOKEN}
export:
  - {type: otlp, endpoint: "${BACKEND_URL}"}
trace_url: "http://localhost:16686/trace/{trace_id}"
console_url: "http://localhost:8318"
