import json
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from judgecore.settings.sampling import Sampling
from judgecore.store.database import Database
from judgecore.store.ingest.decisions import decisions
from sampler.decide.strata import is_sampled, sampling_rate_of
from sampler.otlp.records import TraceRequest
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id

RULES = [
    {"name": "staging", "when": {"deployment.environment.name": ["stag*", "dev"]}, "rate": 0, "failed_tools": 0},
    {"name": "enterprise", "when": {"user.tier": "enterprise", "service.name": "shop"}, "rate": 0.5},
    {"name": "beta", "when": {"beta": True}, "rate": 0.25},
]


@pytest.mark.parametrize(
    ("attributes", "failed", "stratum", "rate"),
    [
        ({}, False, "successes", 0.1),
        ({"beta": True}, False, "beta", 0.25),
        ({"beta": False}, False, "successes", 0.1),
        ({"beta": True, "user.tier": "Enterprise"}, False, "enterprise", 0.5),
        ({"user.tier": ["trial", "enterprise"]}, False, "enterprise", 0.5),
        ({"beta": True}, True, "failed_tools", 1),
        ({"deployment.environment.name": "staging-2", "beta": True}, False, "staging", 0),
        ({"deployment.environment.name": "dev"}, True, "failed_tools", 0),
    ],
)
def test_the_first_rule_that_matches_sets_the_rate(tmp_path, attributes, failed, stratum, rate):
    pipeline = Pipeline(Database.scratch(tmp_path), sampling={"rules": RULES})
    pipeline.decide(agent_traces([1], attributes=attributes, failed=failed))
    decision = pipeline.decision(trace_id(1))
    assert (decision.stratum, decision.rate) == (stratum, rate)


@pytest.mark.parametrize(
    ("state", "failed", "upstream"),
    [("ot=th:8", False, 0.5), ("a=b, ot=rv:0123456789abcd;th:c", True, 0.25), ("ot=th:0", False, 1)]
    + [(state, False, 0.2) for state in ("", "ot=th:xyz", "not=th:8", "ot=th:" + "f" * 15, "ot=th:fff")]
    + [("", True, 1)],
)
def test_an_upstream_sampler_is_honoured(state, failed, upstream):
    sampling = Sampling(upstream=[{"rate": 0.2, "failed_tools": 1}])
    assert sampling_rate_of(sampling, failed, trace_state=state).probability == (1 if failed else 0.1) * upstream


@given(st.binary(min_size=16, max_size=16), st.floats(0, 1), st.floats(0, 1))
def test_a_higher_rate_keeps_every_trace_that_a_lower_one_draws(key, one, other):
    low, high = sorted([one, other])
    assert is_sampled(Sampling(), key.hex(), low) <= is_sampled(Sampling(), key.hex(), high)
    assert is_sampled(Sampling(), key.hex(), 1) and not is_sampled(Sampling(), key.hex(), 0)


def test_the_draw_follows_the_salt_and_not_the_bits_of_the_id():
    ids = [f"{number:018x}{'f' * 14}" for number in range(10_000)]
    one, other = ({key for key in ids if is_sampled(Sampling(salt=salt), key, 0.1)} for salt in "ab")
    assert len(one) == pytest.approx(1000, abs=100)
    assert len(one & other) == pytest.approx(100, abs=35)


def test_segment_values_past_the_bound_become_other(database):
    pipeline = Pipeline(database, sampling={"successes": 1, "max_segment_values": 3})
    for key in range(5):
        pipeline.decide(agent_traces([key], attributes={"feature": f"f{key % 4}"}, at=pipeline.now // 86400 * 86400))
    found = [pipeline.sample(trace_id(key)).segments for key in range(5)]
    assert [segments["feature"] for segments in found] == ["f0", "f1", "f2", "(other)", "f0"]
    assert found[0] == {"service": "shop", "feature": "f0", "model": "agent-model", "time_of_day": "night"}


def test_over_100_000_traces_rates_match_and_weights_recover_each_segment(tmp_path):
    sampling = {"rules": RULES[1:2], "min_per_segment_per_day": 20}
    pipeline = Pipeline(Database.scratch(tmp_path), sampling=sampling)
    chance, truth, noon = random.Random(1), Counter(), pipeline.now // 86400 * 86400 - 43200
    kinds = {}
    for feature, failed, tier in [(a, b, c) for a in ("chat", "search", "rare") for b in (0, 1) for c in (0, 1)]:
        attributes = {"feature": feature, "user.tier": "enterprise" if tier else "free"}
        spans = agent_spans(0, failed=failed, attributes=attributes, at=noon, state="ot=th:8" * (feature == "search"))
        kinds[feature, failed, tier] = request_of(spans[: 1 + failed]).SerializeToString()
    for start in range(0, 116_000, 1000):
        bodies = []
        for key in range(start, start + 1000):
            feature = chance.choices(["chat", "search", "rare"], [7499, 2499, 2])[0]
            truth[feature] += 1
            if feature != "search" or chance.random() < 0.5:
                body = kinds[feature, chance.random() < 0.04, chance.random() < 0.05]
                bodies.append(body.replace(bytes.fromhex(trace_id(0)), bytes.fromhex(trace_id(key))))
        pipeline.decide(TraceRequest.FromString(b"".join(bodies)))

    counts = pipeline.counts()
    assert sum(traces for traces, _ in counts.values()) > 100_000
    rates = {stratum: sampled / traces for stratum, (traces, sampled) in counts.items()}
    assert rates == {
        "failed_tools": 1,
        "enterprise": pytest.approx(0.5, abs=0.02),
        "successes": pytest.approx(0.1, abs=0.003),
    }
    estimate, sampled = Counter(), Counter()
    for row in pipeline.read(lambda connection: connection.execute(select(decisions).where(decisions.c.sampled)).all()):
        feature = json.loads(row.segments)["feature"]
        estimate[feature] += 1 / (row.rate * row.upstream)
        sampled[feature] += 1
    assert estimate["chat"] == pytest.approx(truth["chat"], rel=0.03)
    assert estimate["search"] == pytest.approx(truth["search"], rel=0.07)
    assert sampled["rare"] >= min(20, truth["rare"]) > 10
    assert estimate["rare"] == pytest.approx(truth["rare"], abs=20)
