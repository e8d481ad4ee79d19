import pytest

from tests.sampler.reading.spans import Otel, assistant, prescan, read, span, user


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ('{"statusCode": 500, "body": "boom"}', True),
        ('{"type": "about:blank", "title": "Not Found", "status": 404}', True),
        ('{"status": "timeout"}', True),
        ('{"successful": false, "error": null}', True),
        ('[{"error": "The index is offline."}]', True),
        ("Tool 'hours' raised ValueError: no such pool", True),
        ("Tool hours not found", True),
        ("There was an error running the tool.", True),
        ("Timed out after 30s", True),
        ('{"url": "https://example.com/old", "status_code": 404}', False),
        ('{"statusCode": 200, "body": "ok"}', False),
        ('[{"job": 7, "error": "Out of memory"}]', False),
        ("Timeout settings are under Network.", False),
    ],
)
def test_an_error_that_was_returned_as_a_result_is_a_failed_call(result, failed):
    model = Otel.model([user("Go")], assistant("Done."))
    spans = [span(1, Otel.agent()), span(2, Otel.tool("hours", "{}", result)), span(3, model)]
    assert (read(spans).transcript.tool_calls[0].failed, bool(prescan(spans).failed_tools)) == (failed, failed)
