import json

import pytest

from sampler.files import read_file
from sampler.otlp.records import TraceRequest, spans_in


@pytest.fixture
def read(tmp_path):
    """Saves bytes, text or a JSON value under a name that says nothing, and gives its spans and bad records."""

    def save_and_read(content):
        text = content if isinstance(content, bytes | str) else json.dumps(content)
        path = tmp_path / "export"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        problems = []
        requests = [request for request in read_file(path, problems.append) if isinstance(request, TraceRequest)]
        spans = [span for request in requests for span in spans_in(request)]
        return spans, [problem.removeprefix(f"{path}, ") for problem in problems]

    return save_and_read
