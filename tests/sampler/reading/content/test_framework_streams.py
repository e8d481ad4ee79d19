import json

import pytest

from tests.sampler.reading.errand import chain
from tests.sampler.reading.spans import read

PIECES = ["It op", "ens at", " nine."]
ANSWER = "".join(PIECES)
CALL = {"toolCallId": "c1", "toolName": "hours"}
POOL = {"pool": "Harbour"}
CODED = "".join(f"0:{json.dumps(piece)}\n" for piece in PIECES)
BEDROCK = [{"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": piece}}} for piece in PIECES]
AG_UI = [{"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": piece} for piece in PIECES]


def completion(text, finish_reason=None, **more):
    return {
        "object": "text_completion",
        "choices": [{"index": 0, "text": text, "finish_reason": finish_reason}],
        **more,
    }


def traced(output):
    return read([chain("Go", output if isinstance(output, str) else json.dumps(output))])


@pytest.mark.parametrize(
    "output",
    [
        f'f:{{"messageId":"m"}}\ng:"Let me think."\n{CODED}d:{{"finishReason":"stop"}}\n',
        CODED.splitlines(keepends=True),
        [*map(completion, PIECES), completion("", "stop")],
        completion(ANSWER, "stop", usage={"total_tokens": 9}),
        [{"type": "text-delta", "from": "AGENT", "payload": {"text": piece}} for piece in PIECES],
        [{"event": event} for event in BEDROCK],
        [{"type": "REASONING_MESSAGE_CONTENT", "delta": "Let me think."}, *AG_UI],
        [
            {"event_kind": "part_start", "part": {"part_kind": "text", "content": PIECES[0]}},
            *(
                {"event_kind": "part_delta", "delta": {"part_delta_kind": "text", "content_delta": p}}
                for p in PIECES[1:]
            ),
        ],
        [{"event": "RunContent", "content": piece, "run_id": "r", "content_type": "str"} for piece in PIECES],
        [{"delta": piece, "response": "".join(PIECES[: n + 1])} for n, piece in enumerate(PIECES)],
        [{"type": "thinking_token", "token": "Hm. "}, *({"type": "token", "token": piece} for piece in PIECES)],
    ],
)
def test_only_the_words_of_the_answer_are_joined(output):
    trace = traced(output)
    assert (trace.flaw, trace.transcript.answer, trace.transcript.steps) == (None, ANSWER, ())


@pytest.mark.parametrize(
    "output",
    [
        f'9:{json.dumps(CALL | {"args": POOL})}\na:{{"toolCallId":"c1","result":"Error: down"}}\n{CODED}',
        [
            CALL | {"type": "tool-input-available", "input": POOL},
            {"type": "tool-output-error", "toolCallId": "c1", "errorText": "down"},
            *({"type": "text-delta", "id": "t", "delta": piece} for piece in PIECES),
        ],
        [
            {"type": "TOOL_CALL_START", "toolCallId": "c1", "toolCallName": "hours"},
            {"type": "TOOL_CALL_ARGS", "toolCallId": "c1", "delta": json.dumps(POOL)},
            {"type": "TOOL_CALL_RESULT", "toolCallId": "c1", "content": "Error: down"},
            *AG_UI,
        ],
    ],
)
def test_a_failed_call_in_the_stream_is_shown(output):
    transcript = traced(output).transcript
    [call] = transcript.tool_calls
    assert (transcript.answer, call.name, json.loads(call.arguments), call.failed) == (ANSWER, "hours", POOL, True)


def test_a_call_in_bedrocks_stream_is_shown():
    start = {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "c1", "name": "hours"}}}
    delta = {"contentBlockIndex": 1, "delta": {"toolUse": {"input": json.dumps(POOL)}}}
    [call] = traced([{"contentBlockStart": start}, {"contentBlockDelta": delta}]).transcript.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("hours", POOL)


@pytest.mark.parametrize("output", [CODED[:-4], completion("", "stop"), completion(" nine.")])
def test_part_of_a_stream_gets_no_score(output):
    assert traced(output).flaw.startswith("not_recorded")


@pytest.mark.parametrize("answer", ['0:"off" means that it is closed.', '0:"off"\nThat is the first setting.\nBye.'])
def test_an_answer_that_only_starts_like_a_coded_line_is_kept(answer):
    assert traced(answer).transcript.answer == answer
