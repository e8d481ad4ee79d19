from aiohttp import web

from tests.worker.providers.asking import GOOD, Worker
from tracejudge.demo.simulated_provider import SimulatedProvider

# These describe the HTTP library, and mean nothing to the provider's API.
OF_THE_LIBRARY = ("x-stainless-", "accept-encoding", "connection")


def test_a_plain_call_equals_one_that_the_sdk_sends_through_a_proxy(sqlite, model, monkeypatch):
    requests = []

    @web.middleware
    async def record(request, handler):
        requests.append((request.raw_path, {name.lower(): value for name, value in request.headers.items()}))
        return await handler(request)

    provider = SimulatedProvider(lambda call: GOOD)
    provider.app.middlewares.append(record)
    with provider:
        for _ in range(2):
            with Worker(sqlite, provider.judge(*model)) as worker:
                worker.ask(fresh=True)
            monkeypatch.setenv("HTTP_PROXY", provider.url)
    (path, ours), (proxied_path, theirs) = requests
    assert proxied_path == provider.url + path
    assert provider.calls[0].body == provider.calls[1].body
    names = [name for name in ours | theirs if not name.startswith(OF_THE_LIBRARY)]
    assert {name: ours.get(name) for name in names} == {name: theirs.get(name) for name in names}
