"""A real language model behind llama.cpp's server: a real protocol peer, and a really bad judge."""

import subprocess
from pathlib import Path

import httpx2

from tests.support.programs import TOOLS, Process, free_port, program, python_environment

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class SmallModel(Process):
    def __init__(self, folder, context_tokens=8192):
        weights = TOOLS / "SmolLM2-135M-Instruct.gguf"
        if not weights.exists():
            tools = python_environment("gguf", "gguf", "huggingface_hub", "ml_dtypes", "safetensors")
            converter = Path(__file__).with_name("small_model_weights.py")
            subprocess.run([tools / "python", "-P", converter, MODEL, weights], check=True)
        port = free_port()
        server = program("llama-server", conda="llama.cpp", brew="llama.cpp")
        options = ["--ctx-size", context_tokens, "--parallel", 1, "--threads", 1, "--seed", 1]
        command = [server, "--model", weights, "--host", "127.0.0.1", "--port", port, *options]
        super().__init__(command, folder / "llama-server.log", port=port)
        self.url = f"http://127.0.0.1:{port}"

    def is_ready(self):
        return super().is_ready() and httpx2.get(f"{self.url}/health").is_success

    def judge(self, **settings):
        """An entry for `judges.cheap` or `judges.strong`."""
        return {
            "provider": "openai",
            "model": "SmolLM2-135M-Instruct",
            "base_url": f"{self.url}/v1",
            "price": {"input": 0, "output": 0},
            "context_tokens": 4000,
            "max_output_tokens": 200,
            "timeout_seconds": 600,
        } | settings
