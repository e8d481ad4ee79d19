import asyncio
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from judgecore.errors import UserError
from judgecore.settings.judges import Judges
from judgecore.trace import ToolCall, Transcript
from rubrics.checks.process import run_check
from rubrics.validation import refuse_broken_check
from tests.rubrics.written import rubric_from
from worker.judging.tiers import judge_transcript

ORDER = {"json_schema": {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}}}


def judged(rubric, answer, **more):
    return asyncio.run(judge_transcript(rubric, Transcript("Ask", answer, **more), Judges(), ask=None))


def python_rubric(folder, source):
    (folder / "checks.py").write_text(source)
    return rubric_from(folder, {"check": {"python": {"file": "checks.py"}}})


@pytest.mark.parametrize(
    "check, answer, label, reason",
    [
        ({"exact_match": "case_sensitive"}, " Straße\n", "pass", "equals"),
        ({"exact_match": "case_sensitive"}, "straße", "fail", "differs"),
        ({"exact_match": "ignore_case"}, "STRASSE", "pass", "equals"),
        ({"regex": r"ORD-\d+"}, "See ORD-12.", "pass", "'ORD-12'"),
        ({"regex": r"ORD-\d+"}, "See ORD.", "fail", "Nothing"),
        ({"not_regex": "(?i)sorry"}, "Sorry!", "fail", "'Sorry'"),
        ({"not_regex": "(?i)sorry"}, "Done.", "pass", "Nothing"),
        ({"not_regex": "(?i)sorry"}, "", "fail", "empty"),
        ({"not_regex": " a "}, "banana", "pass", "Nothing"),
        (ORDER, '{"id": 4}', "pass", "fits"),
        (ORDER, '{"id": "4"}', "fail", "$.id"),
        (ORDER, "Here: {}", "fail", "not JSON"),
        ({"json_schema": {}}, "[1]", "pass", "fits"),
    ],
)
def test_a_code_check_gives_its_verdict_for_nothing(tmp_path, check, answer, label, reason):
    judgment = judged(rubric_from(tmp_path, {"check": check, "reference": "Straße"}), answer)
    assert (judgment.tier, judgment.label, judgment.passed, judgment.cost_usd) == ("code", label, label == "pass", 0)
    assert reason in judgment.reasoning


def test_a_traces_own_reference_comes_before_the_rubrics(tmp_path):
    rubric = rubric_from(tmp_path, {"check": {"exact_match": "ignore_case"}, "reference": "Paris"})
    assert judged(rubric, ";", reference=";").passed
    assert not judged(rubric, "Paris", reference="Rome").passed


def test_a_python_check_sees_the_transcript_and_may_print_and_import_its_neighbours(tmp_path):
    (tmp_path / "limits.py").write_text("MOST = 1")
    source = (
        "from limits import MOST\n"
        "def check(transcript):\n"
        "    print('noise', flush=True)\n"
        "    return len(transcript.tool_calls) <= MOST, f'{len(transcript.tool_calls)} calls'\n"
    )
    judgment = judged(python_rubric(tmp_path, source), "Done", steps=(ToolCall("a", "", "", False),) * 2)
    assert (judgment.label, judgment.reasoning) == ("fail", "2 calls")


def test_a_python_check_runs_as_it_was_when_its_version_was_taken(tmp_path):
    rubric = python_rubric(tmp_path, "def check(transcript): return True")
    (tmp_path / "checks.py").write_text("def check(transcript): return False")
    assert judged(rubric, "Done").passed


@pytest.mark.parametrize(
    "body, error",
    [
        ("return 1 / 0", "check_failed: ZeroDivisionError"),
        ("return 'fail'", "returned str"),
        ("pass", "returned NoneType"),
        ("__import__('os')._exit(3)", "status 3"),
    ],
)
def test_a_broken_check_gives_no_score(tmp_path, body, error):
    judgment = judged(python_rubric(tmp_path, f"def check(transcript): {body}"), "Done")
    assert judgment.score is None
    assert error in judgment.error


def test_a_check_that_cannot_be_imported_is_found_before_any_trace(tmp_path):
    with pytest.raises(UserError, match="no top-level `def check"):
        python_rubric(tmp_path, "def other(transcript): return True")
    with pytest.raises(UserError, match="No module named 'absent_library'"):
        refuse_broken_check(python_rubric(tmp_path, "import absent_library\ndef check(transcript): return True"))


def test_an_endless_regex_is_stopped_and_holds_up_neither_the_loop_nor_later_checks(tmp_path):
    check = rubric_from(tmp_path, {"check": {"regex": "^(a+)+$"}}).check

    async def scenario():
        endless = asyncio.ensure_future(run_check(check, Transcript(answer="a" * 60 + "b"), seconds=0.3))
        await asyncio.sleep(0)
        assert not endless.done()
        return await endless, await run_check(check, Transcript(answer="aaa"))

    stopped, later = asyncio.run(scenario())
    assert stopped.passed is None and stopped.reason.startswith("check_timeout")
    assert later.passed


def test_a_schema_never_fetches_a_reference(tmp_path):
    fetched = []

    class Schemas(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Schemas) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        schema = {"$ref": f"http://127.0.0.1:{server.server_port}/order.json"}
        try:
            judgment = judged(rubric_from(tmp_path, {"check": {"json_schema": schema}}), "{}")
        finally:
            server.shutdown()
    assert judgment.error.startswith("check_failed")
    assert not fetched
