"""The README and the manual say nothing that cannot be followed: links, settings, commands and the first example."""

import re
import shlex
from itertools import takewhile
from urllib.parse import unquote, urlsplit

import pytest
import typer
import yaml
from markdown_it import MarkdownIt
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from judgecore.settings import load_settings
from tests.support.certificates import self_signed
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import ROOT
from tracejudge.cli import app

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
    echoed = re.findall(r"echo '(.*)' > tracejudge\.yaml", "".join(blocks(page, "sh")))
    return echoed + [block for block in blocks(page, "yaml") if not OTHER_PROGRAMS.match(block)]


def command_lines(page):
    """Also those that leave out the program's name, such as `report --by`."""
    spans = [token.content for token in tokens(page) if token.type == "code_inline"]
    lines = "".join(blocks(page, "", "sh", "console")).splitlines()
    parts = (part.strip() for line in spans + lines for part in line.removeprefix("$ ").split("&&"))
    short = (span for span in spans if span.split()[0] in TRACEJUDGE.commands and re.search(r" \[?--", span))
    return [part for part in parts if part.startswith("tracejudge ")] + [f"tracejudge {span}" for span in short]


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
    words = [word.strip("[]") for word in takewhile(lambda word: word not in (">", "|"), shlex.split(line, True))][1:]
    command = TRACEJUDGE
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        assert words[0] in command.commands
        command = command.commands[words.pop(0)]
    options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
    assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= options


def test_the_reference_names_every_command():
    spans = [token.content for token in tokens(ROOT / "docs/reference.md") if token.type == "code_inline"]
    assert TRACEJUDGE.commands.keys() <= {span.split()[0] for span in spans}


def test_the_python_example_delivers_a_span(monkeypatch, capsys):
    example = "".join(blocks(ROOT / "docs/connect.md", "python"))
    assert "http://127.0.0.1:4318/" in example
    # The global provider can be set only once in a process.
    provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    with OtlpSink() as receiver:
        try:
            exec(example.replace("http://127.0.0.1:4318", receiver.url), {})
        finally:
            provider.shutdown()
    [span] = receiver.spans
    assert span.trace_id == capsys.readouterr().out.strip()
    assert "Where is order 7?" in span.attributes["gen_ai.input.messages"]
