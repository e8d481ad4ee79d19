import os
import re
from contextlib import ExitStack

import httpx2
import kubernetes_validate
import pytest
import yaml

from tests.support.cli import TRACEJUDGE
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import ROOT, free_port, wait_for
from tests.support.service import Serve, reply
from tests.support.traces import agent_traces
from tracejudge.demo.simulated_provider import KEY, SimulatedProvider
from tracejudge.service import Role

FILES = sorted((ROOT / "deploy/kubernetes").iterdir())
MANIFESTS = [manifest for file in FILES for manifest in yaml.safe_load_all(file.read_text())]
TEMPLATES = [each["spec"]["template"] for each in MANIFESTS if each["kind"] == "Deployment"]
PODS = {template["spec"]["containers"][0]["name"]: template["spec"] for template in TEMPLATES}
[CONFIG_MAP] = [each for each in MANIFESTS if each["kind"] == "ConfigMap"]


def ports_of(pod):
    return {port["name"]: port["containerPort"] for port in pod["containers"][0]["ports"]}


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_follow_the_schemas_of_kubernetes(version):
    for manifest in MANIFESTS:
        assert kubernetes_validate.validate(manifest, version, strict=True) == version
    misspelt = MANIFESTS[-1] | {"spec": MANIFESTS[-1]["spec"] | {"replica": 1}}
    with pytest.raises(kubernetes_validate.ValidationError, match="replica"):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_every_role_runs_without_privileges_and_has_time_to_finish():
    assert PODS.keys() == set(Role)
    for pod in PODS.values():
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert f"USER {pod['securityContext']['runAsUser']}\n" in (ROOT / "Dockerfile").read_text()
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert pod["terminationGracePeriodSeconds"] > 45 + 5


def test_each_service_reaches_one_role_and_never_the_health_port():
    services = [each["spec"] for each in MANIFESTS if each["kind"] == "Service"]
    assert len(services) == 2
    for service in services:
        [pod] = [
            each["spec"] for each in TEMPLATES if each["metadata"]["labels"].items() >= service["selector"].items()
        ]
        assert {port["targetPort"] for port in service["ports"]} == ports_of(pod).keys() - {"health"}


def test_the_manifests_own_settings_arguments_and_probes_work(cli, postgres, redis):
    """Only the addresses change: each port becomes a free one on loopback, and the mount becomes a folder."""
    shared = {port: free_port() for port in (4317, 4318, 8318)}

    def on_loopback(text, ports):
        return re.sub(r"0\.0\.0\.0:(\d+)", lambda found: f"127.0.0.1:{ports[int(found[1])]}", text)

    for name, text in CONFIG_MAP["data"].items():
        (cli.folder / name).write_text(on_loopback(text, shared))
    with SimulatedProvider(lambda call: reply()) as provider, OtlpSink() as backend, ExitStack() as stack:
        secret = {
            "DATABASE_URL": postgres.new_database(),
            "BROKER_URL": redis.url,
            "BACKEND_URL": backend.url,
            "INGEST_TOKEN": "first",
            "CONSOLE_TOKEN": "second",
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{provider.url}/v1",
        }
        for role, pod in PODS.items():
            [container], ports = pod["containers"], shared | {ports_of(pod)["health"]: free_port()}
            [volume] = [each["name"] for each in pod["volumes"] if each.get("configMap") == {"name": "tracejudge"}]
            [mount] = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == volume]
            process = Serve(cli, name=role, env=os.environ | secret)
            arguments = (on_loopback(part, ports).replace(mount, str(cli.folder)) for part in container["args"])
            process.command = [TRACEJUDGE, *arguments]
            stack.enter_context(process)
            assert f"Ready: {role}." in process.output()
            for probe in "startupProbe", "livenessProbe", "readinessProbe":
                asked = container[probe]["httpGet"]
                url = f"http://127.0.0.1:{ports[ports_of(pod)[asked['port']]]}{asked['path']}"
                assert httpx2.get(url).status_code == 200
        receiver = f"http://127.0.0.1:{shared[ports_of(PODS['sampler'])['otlp-http']]}/v1/traces"
        headers = {"content-type": "application/x-protobuf", "authorization": "Bearer first"}
        body = agent_traces([1], failed=True).SerializeToString()
        httpx2.post(receiver, content=body, headers=headers).raise_for_status()
        wait_for(lambda: backend.spans, "the verdict")
        console = f"http://127.0.0.1:{shared[ports_of(PODS['console'])['console']]}/verdicts"
        assert reply()["justification"] in httpx2.get(console, headers={"authorization": "Bearer second"}).text
