"""Runs the command as a user does."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

TRACEJUDGE = Path(sys.executable).with_name("tracejudge")


class Cli:
    """A working directory with a tracejudge.yaml in it."""

    def __init__(self, folder):
        self.folder = folder

    def configure(self, **sections):
        (self.folder / "tracejudge.yaml").write_text(yaml.safe_dump(sections))

    def run(self, *arguments, status=0, **options):
        command = [TRACEJUDGE, *map(str, arguments)]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, "--json", **options).stdout.split("\n") if line]
