"""Small traces in shapes that real instrumentations emit, each with the values that `inspect` must give."""

import json


def test_every_file_gives_its_expected_values(shared_data, cli, subtests):
    expected = json.loads((shared_data / "misread/expected.json").read_text())
    readings = cli.json("inspect", *(shared_data / f"misread/{name}.json" for name in expected))
    for (name, right), reading in zip(expected.items(), readings, strict=True):
        with subtests.test(name):
            assert (reading["judgeable"], reading["tool_failed"]) == (right["judgeable"], right["tool_failed"])
            if not right["judgeable"]:
                continue
            calls = reading["tool_calls"]
            assert reading["input"] == right["input_has"]
            assert right["output_has"] in reading["output"]
            assert any(call["failed"] for call in calls) == right["tool_failed"]
            if "tool_calls" in right:
                assert len(calls) == right["tool_calls"]
            if "result_has" in right:
                assert right["result_has"] in calls[0]["result"]
