import time

from judgecore.store.ingest import decisions, feedback
from sampler.decide.decider import Decider
from tests.support.pipeline import skip_first_traces
from tests.support.pulling import agent_trace


def test_a_pulled_annotation_is_masked_and_gets_its_trace_sampled(backend, pulling):
    now = int(time.time())
    tool, root = agent_trace(0, now - 300)
    fields = {"name": "user_feedback", "label": "down", "annotator_kind": "HUMAN", "explanation": "Ask ann@example.com"}
    root.attributes |= {f"annotations.0.annotation.{name}": value for name, value in fields.items()}
    backend.add([tool, root])
    pull = pulling(backend.source(), now, backend)
    skip_first_traces(pull.database)
    pull.turns()
    Decider(pull.database, pull.settings, {}).decide_now([root.trace_id], pull.now)
    with pull.database.read() as connection:
        [given] = feedback.of_traces(connection, [root.trace_id]).values()
        [decision] = decisions.get(connection, [root.trace_id]).values()
    assert (given.value, given.comment[:11]) == ("down", "Ask [email:")
    assert (decision.stratum, decision.rate) == ("thumbs_down", 1)
