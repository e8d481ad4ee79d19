import pytest

from tests.support.pulling import Pulling
from tests.support.query_apis import Jaeger2, Langfuse, Langfuse3, Tempo


@pytest.fixture(params=[Jaeger2, Tempo, Langfuse, Langfuse3])
def backend(request):
    with request.param() as started:
        yield started


@pytest.fixture
def pulling(tmp_path):
    """Makes a Pulling, on SQLite unless told otherwise."""
    made = []

    def make(source, now, backend=None, database_url=f"sqlite:///{tmp_path}/pull.db", **sections):
        made.append(Pulling(database_url, source, now, backend, **sections))
        return made[-1]

    yield make
    for one in made:
        one.database.close()
