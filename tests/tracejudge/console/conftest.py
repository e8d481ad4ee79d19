import pytest

from tests.support.browser import chromium
from tests.support.console import running_console


@pytest.fixture
def database_kind(request):
    """SQLite, unless a test asks for PostgreSQL as well: the store's own tests run every query on both."""
    return getattr(request, "param", "sqlite")


@pytest.fixture
def console(database):
    with running_console(database, trace_url="https://traces.example/{trace_id}") as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visitor(browser, console):
    """Opens pages that each have their own cookies.

    Fails the test on a script error, a breach of the policy, or a request to anywhere but this machine.
    """
    faults, contexts = [], []

    def open_page(client=console, **options):
        contexts.append(browser.new_context(base_url=str(client.base_url), **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(visitor):
    return visitor()
