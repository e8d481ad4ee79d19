import re
import subprocess

import httpx2
import pytest
import yaml

from tests.support.programs import ROOT, Process, free_port, program, wait_for
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_traces
from tracejudge.demo.simulated_provider import SimulatedProvider

pytestmark = pytest.mark.backends

RULES = ROOT / "deploy/prometheus-rules.yml"
HEALTHY = {
    "up{}": "1x60",
    "tracejudge_workers{}": "1x60",
    'tracejudge_queue_age_seconds{queue="export.otlp"}': "2x60",
    'tracejudge_queue_age_seconds{queue="judging_batch"}': "80000x60",
    'tracejudge_sink_delivered_total{queue="export.otlp"}': "0+10x60",
    'tracejudge_sink_failures_total{queue="export.otlp",kind="refused"}': "0+1x60",
    'tracejudge_sink_failures_total{queue="export.otlp",kind="dropped"}': "3x60",
    'tracejudge_verdicts_total{rubric="tone",result="pass"}': "0+20x60",
    'tracejudge_verdicts_total{rubric="tone",result="unscored"}': "0+1x60",
    "tracejudge_buffer_bytes{}": "50x60",
    "tracejudge_buffer_limit_bytes{}": "100x60",
    "tracejudge_jobs_set_aside{}": "0x60",
}
TROUBLE = {
    "TracejudgeDown": {"up{}": "0x60"},
    "TracejudgeNoWorkers": {"tracejudge_workers{}": "0x60"},
    "TracejudgeQueueBehind": {'tracejudge_queue_age_seconds{queue="export.otlp"}': "1000 0 " * 30},
    "TracejudgeBatchesBehind": {'tracejudge_queue_age_seconds{queue="judging_batch"}': "100000x60"},
    "TracejudgeSinkTakesNothing": {'tracejudge_sink_delivered_total{queue="export.otlp"}': "7x60"},
    "TracejudgeSinkDropsItems": {'tracejudge_sink_failures_total{queue="export.otlp",kind="dropped"}': "0x30 1x30"},
    "TracejudgeManyUnscored": {'tracejudge_verdicts_total{rubric="tone",result="unscored"}': "0+5x60"},
    "TracejudgeBufferFilling": {"tracejudge_buffer_bytes{}": "90x60"},
    "TracejudgeJobsSetAside": {"tracejudge_jobs_set_aside{}": "2x60"},
}


def installed(name):
    return program(name, apt="prometheus", conda="prometheus", brew="prometheus")


def promtool(*arguments, **options):
    result = subprocess.run([installed("promtool"), *arguments], capture_output=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def test_each_rule_fires_once_for_its_own_trouble_and_never_in_health(tmp_path):
    def case(alert):
        series = [
            {"series": name.replace("{", f'{{job="tracejudge",instance="{instance}",'), "values": values.strip()}
            for name, values in (HEALTHY | TROUBLE.get(alert, {})).items()
            for instance in ("a", "b")
        ]
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "input_series": series,
            "promql_expr_test": [{"expr": query, "eval_time": "55m", "exp_samples": firing}],
        }

    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(TROUBLE)
    promtool("check", "rules", RULES)
    tests = [{"interval": "1m"} | case(alert) for alert in [None, *TROUBLE]]
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "cases.yml")


def test_prometheus_scrapes_a_running_service(cli, tmp_path):
    def respond(call):
        return reply("fail" if "timed out" in call.user else "pass")

    def query(expression):
        answer = httpx2.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression})
        return [float(series["value"][1]) for series in answer.json()["data"]["result"]] if answer.is_success else []

    port, away = free_port(), {"type": "otlp", "endpoint": f"http://127.0.0.1:{free_port()}"}
    with SimulatedProvider(respond) as provider:
        listen = {"console_token": "a-token-for-prometheus"}
        deployment = Deployment(cli, judges=judges(provider), sampling={"successes": 1}, export=[away], listen=listen)
        job = {
            "job_name": "tracejudge",
            "scrape_interval": "1s",
            "authorization": {"credentials": listen["console_token"]},
            "static_configs": [{"targets": [f"127.0.0.1:{deployment.ports['console']}"]}],
        }
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job], "rule_files": [str(RULES)]}))
        command = [installed("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command.append(f"--web.listen-address=127.0.0.1:{port}")
        with deployment.serve(), Process(command, tmp_path / "prometheus.log", port=port, cwd=tmp_path):
            deployment.post(agent_traces(range(30)))
            deployment.post(agent_traces(range(30, 40), failed=True))
            wait_for(lambda: query("sum(tracejudge_verdicts_total)") == [40], "Prometheus to count 40 verdicts")
            assert query('tracejudge_pass_rate{rubric="task_success",window="1d"}') == [0.75]
            assert query('tracejudge_queue_items{queue="export.otlp"}') == [40]
            assert query("sum(tracejudge_spend_today_usd) > 0")
            wait_for(lambda: query('tracejudge_sink_failures_total{kind="down"} > 0'), "the sink's failure")
            missing = [name for name in re.findall(r"(tracejudge_\w+)[{\[)]", RULES.read_text()) if not query(name)]
            assert not missing
            headers = {"authorization": f"Bearer {listen['console_token']}"}
            promtool("check", "metrics", input=httpx2.get(f"{deployment.console_url}/metrics", headers=headers).content)
