"""The README and the manual say nothing that cannot be followed: links, settings, commands and examples."""

import gzip
import re
import shlex
import time
from itertools import takewhile
from urllib.parse import unquote, urlsplit

import pytest
import typer
import yaml
from google.protobuf.json_format import MessageToJson
from markdown_it import MarkdownIt
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from typer.testing import CliRunner

from judgecore.settings import load_settings
from judgecore.store.calibration import labels
from rubrics.scaffold import write_rubric
from tests.support.certificates import self_signed
from tests.support.evals import EvalWorkspace, rows_of
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import ROOT
from tests.support.service import Deployment, reply
from tests.support.traces import agent_spans, request_of, trace_id
from tracejudge.cli import app
from tracejudge.demo.simulated_provider import KEY, SimulatedProvider

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MARKDOWN = MarkdownIt().enable("table")
TRACEJUDGE = typer.main.get_command(app)
# The Collector's settings and Tempo's. Prometheus's and a rubric start with a comment that names their file.
OTHER_PROGRAMS = re.compile(r"receivers:|distributor:|# (?!tracejudge\.)\w+\.ya?ml\b")


def tokens(page):
    for token in MARKDOWN.parse(page.read_text(encoding="utf-8")):
        yield token
        yield from token.children or ()


def blocks(page, *languages):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info in languages]


def each(find):
    """A test case for each thing that is found in a page."""
    return [
        pytest.param(page, found, id=f"{page.name}:{found.splitlines()[0][:60]}")
        for page in PAGES
        for found in dict.fromkeys(find(page))
    ]


def relative_links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [target for target in targets if target and not urlsplit(target).scheme]


def anchors(page):
    """As GitHub makes them."""
    parsed = MARKDOWN.parse(page.read_text(encoding="utf-8"))
    titles = (parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def configurations(page):
    written = re.findall(r"cat > tracejudge\.yaml <<EOF\n(.*?)EOF", "".join(blocks(page, "sh")), re.DOTALL)
    return written + [block for block in blocks(page, "yaml") if not OTHER_PROGRAMS.match(block)]


def command_lines(page):
    """Also those that leave out the program's name, such as `report --by`."""
    spans = [token.content for token in tokens(page) if token.type == "code_inline"]
    lines = "".join(blocks(page, "", "sh", "console")).splitlines()
    parts = (part.strip() for line in spans + lines for part in line.removeprefix("$ ").split("&&"))
    short = (span for span in spans if span.split()[0] in TRACEJUDGE.commands and re.search(r" \[?--", span))
    return [part for part in parts if part.startswith("tracejudge ")] + [f"tracejudge {span}" for span in short]


def shell_examples(page):
    """The blocks that run nothing but tracejudge."""
    found = (re.sub(r"(?m)^\$ ", "", block) for block in blocks(page, "", "sh", "console"))
    return [block for block in found if all(line.startswith("tracejudge ") for line in block.splitlines())]


def arguments_of(line):
    return list(takewhile(lambda word: word not in (">", "|"), shlex.split(line, comments=True)))[1:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    self_signed(folder)
    (folder / "certificate.pem").rename(folder / "cert.pem")
    return folder


@pytest.mark.parametrize(("page", "link"), each(relative_links))
def test_a_link_resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    assert target.exists()
    assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize(("page", "example"), each(configurations))
def test_a_configuration_loads(page, example, folder, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(name, f"the-value-of-{name}")
    (folder / "tracejudge.yaml").write_text(example, encoding="utf-8")
    assert load_settings(folder / "tracejudge.yaml").model_fields_set >= yaml.safe_load(example).keys()


@pytest.mark.parametrize(("page", "line"), each(command_lines))
def test_a_command_line_names_real_commands_and_options(page, line):
    words = [word.strip("[]") for word in arguments_of(line)]
    command = TRACEJUDGE
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        assert words[0] in command.commands
        command = command.commands[words.pop(0)]
    options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
    assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= options


def test_the_reference_names_every_command():
    spans = [token.content for token in tokens(ROOT / "docs/reference.md") if token.type == "code_inline"]
    assert TRACEJUDGE.commands.keys() <= {span.split()[0] for span in spans}


def test_the_quick_start_puts_a_verdict_in_the_trace(cli, monkeypatch, capsys):
    """The README's settings and exporter, and the program of the page that it links."""
    readme, connect = ROOT / "README.md", ROOT / "docs/connect.md"
    [second_exporter], [same_exporter, whole_program] = blocks(readme, "python"), blocks(connect, "python")
    assert second_exporter == same_exporter
    # The global provider can be set only once in a process.
    provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    with SimulatedProvider(lambda call: reply()) as judge, OtlpSink() as backend:
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", judge.url)
        [written] = configurations(readme)
        sections = yaml.safe_load(written.replace("http://your-backend:4318", backend.url))
        deployment = Deployment(cli, is_new=True, **sections)
        with deployment.serve():
            for example in (second_exporter, whole_program):
                assert "http://127.0.0.1:4318/" in example
                exec(example.replace("http://127.0.0.1:4318", deployment.url), {})
            attributes = {"openinference.span.kind": "AGENT", "input.value": "Hello?", "output.value": "Hello."}
            own = provider.get_tracer("shop").start_span("agent", attributes=attributes)
            own.end()
            provider.shutdown()
            deployment.settled(2)
    trace_ids = (capsys.readouterr().out.strip(), f"{own.get_span_context().trace_id:032x}")
    assert {span.trace_id: span.name for span in backend.spans} == dict.fromkeys(trace_ids, "evaluate task_success")


@pytest.fixture(scope="module")
def used_desk(tmp_path_factory):
    """Has judged and labelled traces, and the files that the shell examples name."""
    with SimulatedProvider(judge_of_examples, record=False) as provider:
        workspace = EvalWorkspace(tmp_path_factory.mktemp("used"), provider)
        (workspace.folder / "rubrics").mkdir()
        in_use = ["task_success", str(write_rubric(str(workspace.folder / "rubrics/refunds"), "pass_fail"))]
        workspace.configure(sections={"rubrics": in_use})
        spans = agent_spans("earlier", at=time.time() - 3600) + agent_spans("later")
        together = time.time() - 60
        for version in "1.4", "1.5":
            deployed = {"service.version": version, "deployment.environment.name": "production"}
            spans += agent_spans(version, at=together, attributes=deployed)
        traces = MessageToJson(request_of(spans), indent=None).encode()
        for name in ("traces.json", "monday.json", "tuesday.json"):
            (workspace.folder / name).write_bytes(traces)
        (workspace.folder / "traces.jsonl.gz").write_bytes(gzip.compress(traces))
        for name in ("answers.jsonl", "main.jsonl", "branch.jsonl"):
            workspace.write(name, rows_of("right", "right"))
        workspace.write("pairs.jsonl", [{"input": "Which?", "output_a": "right", "output_b": "wrong"}])
        workspace.write(
            "variants.jsonl", [{"input": "Which?", "variant": name, "output": name} for name in ("old", "new")]
        )
        (workspace.folder / "gold.csv").write_text(*blocks(ROOT / "docs/calibrate.md", "csv"))
        judging = ["judge", "--all", str(workspace.folder / "traces.json"), "--config", str(workspace.config)]
        CliRunner().invoke(app, judging, catch_exceptions=False)
        with workspace.dataset_judge() as dataset_judge, dataset_judge.database.write() as connection:
            for key, name in (("earlier", "fail"), ("later", "pass")):
                grade = dataset_judge.rubric.grades[name]
                given = (
                    trace_id(key),
                    "task_success",
                    dataset_judge.rubric.version,
                    name,
                    grade.score,
                    grade.passed,
                    "",
                    0,
                )
                labels.save(connection, labels.Label(*given, None), labels.sample_of(connection, trace_id(key)))
        yield workspace


def judge_of_examples(call):
    return reply("first" if "first_answer" in call.user else "pass")


@pytest.mark.parametrize(("page", "example"), each(shell_examples))
def test_a_shell_example_runs(page, example, used_desk, monkeypatch):
    """In this process, since starting one for each line would take most of a minute."""
    monkeypatch.chdir(used_desk.folder)
    for line in example.splitlines():
        result = CliRunner().invoke(app, arguments_of(line), input="no\n", catch_exceptions=False)
        # Two traces are too few to train on.
        assert result.exit_code == 0 or result.stdout.startswith("Refused."), f"{line}\n{result.output}"
