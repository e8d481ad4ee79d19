# The configuration of every role. docs/kubernetes.md says how to make the Secret that holds the variables.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tracejudge
  labels: {app.kubernetes.io/name: tracejudge}
data:
  # A rubric file can be a further key here, named under `rubrics` as ./refunds.yaml.
  tracejudge.yaml: |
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
