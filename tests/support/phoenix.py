"""A real Phoenix server, in an environment of its own."""

import os

import httpx2

from tests.support.programs import Process, free_port, python_environment


class Phoenix(Process):
    """`url` takes OTLP/HTTP and serves the API and the UI; `grpc_url` takes OTLP/gRPC."""

    def __init__(self, folder):
        programs = python_environment("phoenix", "arize-phoenix==20.26.*", "opentelemetry-sdk==1.45.*")
        port, grpc_port = free_port(), free_port()
        self.url, self.grpc_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{grpc_port}"
        environment = os.environ | {
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_GRPC_PORT": str(grpc_port),
            "PHOENIX_WORKING_DIR": str(folder),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
            "PHOENIX_ENABLE_MCP_SERVER": "false",
            "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        }
        command = [programs / "phoenix", "serve"]
        super().__init__(command, folder / "phoenix.log", port=port, seconds=200, env=environment, cwd=folder)

    def get(self, path, **parameters):
        """The `data` of an API reply, which is empty until Phoenix has stored what was sent."""
        response = httpx2.get(self.url + path, params=parameters, timeout=30)
        return [] if response.status_code == 404 else response.raise_for_status().json()["data"]

    def spans(self, project="default", **filters):
        return self.get(f"/v1/projects/{project}/spans", limit=1000, **filters)
