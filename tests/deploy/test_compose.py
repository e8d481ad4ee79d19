import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import httpx2
import pytest
import yaml

from judgecore.settings.clouds import CLOUDS
from tests.support.cli import TRACEJUDGE
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import ROOT, free_port, program, wait_for
from tests.support.service import Serve, reply
from tests.support.traces import agent_traces
from tracejudge.demo.simulated_provider import KEY, SimulatedProvider

SECRETS = {"POSTGRES_PASSWORD": "first", "INGEST_TOKEN": "second", "CONSOLE_TOKEN": "third", "OPENAI_API_KEY": KEY}


def compose_config(secrets):
    compose = program("docker-compose", conda="docker-compose", brew="docker-compose", apt="docker-compose")
    return subprocess.run([compose, "config"], cwd=ROOT, env=os.environ | secrets, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = compose_config(SECRETS)
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout)["services"]


@pytest.mark.parametrize("missing", ["POSTGRES_PASSWORD", "INGEST_TOKEN", "CONSOLE_TOKEN"])
def test_no_secret_has_a_default(missing):
    result = compose_config(SECRETS | {missing: ""})
    assert result.returncode != 0
    assert missing in result.stderr


def test_the_database_and_broker_are_not_published_and_the_image_is_not_root(services):
    assert "ports" not in services["postgres"] | services["redis"]
    assert all("127.0.0.1" in str(port) for service in services.values() for port in service.get("ports", ()))
    assert re.findall(r"^USER (\d+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE) == ["10001"]


def test_the_variables_of_cloud_judges_are_passed_on_only_when_set(services):
    given = {name: "given" for cloud in CLOUDS.values() for names in cloud.variables.values() for name in names}
    passed = yaml.safe_load(compose_config(SECRETS | given).stdout)["services"]["worker"]["environment"]
    assert passed.items() >= given.items()
    assert {services["worker"]["environment"].get(name) for name in given} == {None}


def test_the_files_own_commands_and_settings_judge_a_trace(services, cli, postgres, redis):
    """Only the addresses change: each container's name and port becomes a free port on loopback."""
    ports = {port: free_port() for port in ("4317", "4318", "8318")}
    config = cli.folder / "mounted.yaml"
    mounted = (ROOT / "deploy/tracejudge.yaml").read_text()
    config.write_text(re.sub(r"0\.0\.0\.0:(\d+)", lambda found: f"127.0.0.1:{ports[found[1]]}", mounted))
    with SimulatedProvider(lambda call: reply()) as provider, OtlpSink() as jaeger, ExitStack() as stack:
        here = {
            "postgres:5432/tracejudge": postgres.new_database().partition("@")[2],
            "redis://redis:6379/0": redis.url,
            "http://jaeger:4318": jaeger.url,
            "/etc/tracejudge/tracejudge.yaml": str(config),
        }
        for name, service in services.items():
            if "build" in service:
                assert "deploy/tracejudge.yaml" in json.dumps(service["volumes"])
                environment = {"OPENAI_BASE_URL": f"{provider.url}/v1"}
                for key, value in service["environment"].items():
                    if value is not None:
                        environment[key] = re.sub("|".join(map(re.escape, here)), lambda found: here[found[0]], value)
                process = Serve(cli, name=name, env=os.environ | environment)
                health = str(free_port())
                process.command = [TRACEJUDGE, *(part.replace("8319", health) for part in service["command"])]
                stack.enter_context(process)
                _, _, *check = (part.replace("8319", health) for part in service["healthcheck"]["test"])
                subprocess.run([sys.executable, *check], check=True)
        headers = {"content-type": "application/x-protobuf", "authorization": "Bearer second"}
        body = agent_traces([1], failed=True).SerializeToString()
        httpx2.post(f"http://127.0.0.1:{ports['4318']}/v1/traces", content=body, headers=headers).raise_for_status()
        [span] = wait_for(lambda: jaeger.spans, "the verdict")
        page = httpx2.get(f"http://127.0.0.1:{ports['8318']}/verdicts", headers={"authorization": "Bearer third"})
    assert span.attributes["gen_ai.evaluation.score.label"] == "pass"
    assert reply()["justification"] in page.text
