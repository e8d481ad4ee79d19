"""A real MLflow tracking server, in an environment of its own."""

import os

import httpx2

from tests.support.programs import Process, free_port, python_environment


class Mlflow(Process):
    """`url` takes OTLP/HTTP with `headers`, and serves the API and the UI."""

    headers = {"x-mlflow-experiment-id": "0"}

    def __init__(self, folder):
        programs = python_environment("mlflow", "mlflow==3.19.*")
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        environment = os.environ | {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        store = f"sqlite:///{folder}/mlflow.db"
        command = [programs / "mlflow", "server", "--backend-store-uri", store, "--port", port, "--workers", 1]
        super().__init__(command, folder / "mlflow.log", port=port, seconds=200, env=environment, cwd=folder)

    def trace(self, trace_id):
        """The trace's `trace_info`, which holds its assessments, and its `spans`."""
        parameters = {"trace_id": f"tr-{trace_id}", "allow_partial": True}
        response = httpx2.get(f"{self.url}/api/3.0/mlflow/traces/get", params=parameters, timeout=60)
        return response.raise_for_status().json()["trace"]
