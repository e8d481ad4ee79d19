import pytest

from tests.support.traces import agent_traces, trace_id


@pytest.fixture
def broken(cli):
    (cli.folder / "mine.yaml").write_text("name: [")
    (cli.folder / "traces.pb").write_bytes(agent_traces([1]).SerializeToString())
    cli.configure(rubrics=["mine.yaml"])
    return cli


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["erase", trace_id(1)], "Erased nothing"),
        (["verdicts"], "No verdicts"),
        (["alerts", "list"], "No alert is open"),
        (["retry"], "Nothing is set aside"),
        (["inspect", "traces.pb"], trace_id(1)),
    ],
)
def test_a_command_that_needs_no_rubric_works_while_a_rubric_file_is_broken(broken, arguments, printed):
    result = broken.run(*arguments)
    assert printed in result.stdout + result.stderr


def test_a_command_that_needs_the_rubrics_names_the_broken_file(broken):
    assert "mine.yaml" in broken.run("status", status=2).stderr
