import json

import pytest

from judgecore.errors import UserError
from judgecore.trace import Message, ToolCall, Transcript
from tests.sampler.reading.spans import assistant, calls, returns, user
from worker.evals import datasets, rows
from worker.evals.datasets import read_items

CLEAN = 'id,input,output,human\nq1,Café open?,"Yes, until\n5; then ""closed"".",pass\nq2,Price?,,fail\n'
EXPECTED = [("q1", "Café open?", 'Yes, until\n5; then "closed".', "pass"), ("q2", "Price?", "", "fail")]
AS_JSON = [dict(zip(["id", "input", "output", "human"], row, strict=True)) for row in EXPECTED]
SEMICOLONS = 'id;input;output;human\nq1;Café open?;"Yes, until\n5; then ""closed"".";pass\nq2;Price?;;fail\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="gold.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_items(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN, "clean.csv"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "excel.csv"),
        (SEMICOLONS, "semicolons.csv"),
        ("sep=;\n" + SEMICOLONS, "hint.csv"),
        (SEMICOLONS.replace(";", "\t").replace("5\t", "5;"), "tabs.tsv"),
        ("Gold set, input from March,,\n,,,\n\n" + CLEAN, "title.csv"),
        (CLEAN.replace("q2", ",,,\n\nq2") + ",,,\n", "empty_rows.csv"),
        (CLEAN.replace("id,input,output,human", " ID, Input, OUTPUT, Human Label,,"), "headings.csv"),
        (CLEAN.replace("q2", "id,input,output,human\nq2"), "joined.csv"),
        ("\ufeff" + "\r\n\r\n".join(map(json.dumps, AS_JSON)), "windows.jsonl"),
        ("\n".join(map(json.dumps, AS_JSON)), "misnamed.txt"),
        (json.dumps(AS_JSON, indent=2), "array.json"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content, name):
    items = read(content, name)
    assert [(item.id, item.transcript.request, item.transcript.answer, item.human) for item in items] == EXPECTED


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN.encode("cp1252"), "a.csv", 'line 2: not UTF-8 text.*"CSV UTF-8"'),
        (CLEAN.encode("utf-16"), "b.csv", "not UTF-8 text"),
        ("id,question,output\n1,a,b\n", "c.csv", "no column named input"),
        ("id,input,output\n1,Hello, you,b\n", "d.csv", "line 2: 4 cells under 3 headings"),
        ('id,input,output\n1,a,b\n2,"open,b\n3,a,b\n', "e.csv", "line 3: a quoted cell does not end"),
        ("id,input,output\n1,a,b\n1,c,d\n", "f.csv", "line 3: the id '1' is also that of .*line 2"),
        ("id,input,output,Output\n1,a,b,c\n", "g.csv", "two columns are named 'output'"),
        ("id,input,output\n1,a,b\nTotal,,\n", "h.csv", "line 3: the input is empty"),
        ("id,input,output\n", "i.csv", "has no rows"),
        ("", "j.csv", "no column named input or output"),
        ('{"input": "a", "output": "b"}\n{"input": "a", "out', "k.jsonl", "line 2: not valid JSON"),
        ('{"input": "a"}', "l.jsonl", "line 1: no output"),
        ('"text"', "m.jsonl", "line 1: expected an object"),
        ('{"input": "a", "output": "b", "tool_calls": "search"}', "n.jsonl", "tool_calls must be a JSON list"),
        ('{"input": "a", "output": "b", "offer_probability": 0}', "o.jsonl", "offer_probability"),
        ('{"input": "a", "output": "b", "tool_calls": [{"name": "f", "args": 1}]}', "p.jsonl", "remove the key 'args'"),
        ('{"input": [{"role": "assistant", "content": "a"}], "output": "b"}', "q.jsonl", "line 1: .* no request"),
    ],
    ids=lambda value: value if isinstance(value, str) and value[1:2] == "." else "",
)
def test_a_flawed_file_is_refused_with_the_place_and_cause(read, content, name, message):
    with pytest.raises(UserError, match=message):
        read(content, name)


def test_a_file_past_a_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(datasets, "MAX_ITEMS", 1)
    with pytest.raises(UserError, match="more than 1 rows"):
        read(CLEAN)
    monkeypatch.setattr(rows, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="larger than"):
        read(CLEAN)


def test_a_cell_may_be_longer_than_the_csv_modules_default(read):
    assert len(read(f"input,output\nq,{'x' * 500_000}\n")[0].transcript.answer) == 500_000


def test_optional_columns_reach_the_transcript():
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Where is it?")]
    row = {
        "input": [{"role": role, "content": text} for role, text in turns],
        "output": {"city": "Oslo"},
        "context": ["Sent.", "In Oslo."],
        "reference": "Oslo",
        "model": "gpt-6-luna",
        "tool_calls": [{"name": "track", "arguments": {"order": 7}, "result": "timeout", "failed": True}],
        "human_1": "yes",
        "human_2": float("nan"),
    }
    [item] = read_items([row])
    assert (item.id, item.annotators) == ("1", {1: "yes"})
    assert item.transcript == Transcript(
        request="Where is it?",
        answer='{"city":"Oslo"}',
        system="Be brief.",
        history=(Message("user", "Hi"), Message("assistant", "Hello")),
        steps=(ToolCall("track", '{"order":7}', "timeout", True),),
        retrieved=("Sent.", "In Oslo."),
        reference="Oslo",
        model="gpt-6-luna",
    )


def test_a_logged_chat_keeps_its_tool_calls_and_gives_up_its_old_answer():
    request = user([{"type": "text", "text": "Pay"}])
    chat = [request, calls("1", "pay", '{"sum": 5}'), returns("1", "Error: declined"), assistant("Sorry")]
    [item] = read_items([{"input": chat, "output": "Paid"}])
    assert item.transcript == Transcript("Pay", "Paid", steps=(ToolCall("pay", '{"sum": 5}', "Error: declined", True),))


def test_a_new_output_in_a_row_of_exported_labels_is_the_one_judged():
    exported = {"input": "Go", "offer_probability": 1, "transcript": {"request": "Go", "answer": "Old", "system": "S"}}
    assert read_items([exported | {"output": "New"}])[0].transcript == Transcript("Go", "New", "S")


def test_a_pair_file_gives_both_answers(read):
    [item] = read("input,Output A,Output B\nq,one,other\n", pairs=True)
    assert (item.transcript.answer, item.output_b) == ("one", "other")


def test_half_a_surrogate_pair_is_replaced():
    assert read_items([{"input": "q", "output": "cut \ud83d"}])[0].transcript.answer == "cut ?"
