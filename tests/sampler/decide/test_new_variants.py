from collections import defaultdict
from statistics import mean

from pytest import approx

from judgecore.times import DAY, HOUR
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_spans, request_of, trace_id


class Releases:
    def __init__(self, database, **sampling):
        self.pipeline, self.sent = Pipeline(database, sampling=sampling), 0
        self.start = self.pipeline.now - 10 * DAY
        self.send({"1": 30}, at=0)

    def send(self, counts, at, environment="production"):
        """Sends so many traces of each version, evenly mixed, and returns the mean sampling rate of each version."""
        mixed = sorted((n / count, version) for version, count in counts.items() for n in range(count))
        keys = sorted(range(self.sent, self.sent + len(mixed)), key=trace_id)
        self.sent += len(keys)
        spans, rates = [], defaultdict(list)
        for key, (_, version) in zip(keys, mixed, strict=True):
            attributes = {"service.version": version, "deployment.environment": environment}
            spans += agent_spans(key, attributes=attributes, at=self.start + at)
        self.pipeline.decide(request_of(spans))
        for key, (_, version) in zip(keys, mixed, strict=True):
            rates[version].append(self.pipeline.decision(trace_id(key)).rate)
        return {version: mean(its) for version, its in rates.items()}

    def run(self, counts, at, **options):
        """Returns the rates once the sampler has seen this mix."""
        self.send(counts, at, **options)
        return self.send(counts, at + 60, **options)


def test_a_version_that_replaces_the_old_one_costs_nothing_more(database):
    releases = Releases(database)
    assert releases.send({"2": 30}, 60) == approx({"2": 0.1})
    # Late traces of the old version, or its traces in another environment, do not make it a running baseline.
    releases.send({"3": 2}, 2 * HOUR)
    assert releases.run({"2": 30}, HOUR) == approx({"2": 0.1})
    releases.run({"2": 30}, 2 * HOUR, environment="staging")
    assert releases.send({"3": 5}, 2 * HOUR + 120) == approx({"3": 0.1})


def test_a_canary_gets_as_many_verdicts_as_its_baseline_until_it_is_the_larger(database):
    releases = Releases(database)
    assert releases.run({"1": 50, "2": 10}, DAY) == approx({"1": 0.1, "2": 0.5}, rel=0.25)
    assert releases.send({"2": 5}, DAY + 2 * HOUR) == approx({"2": 0.1})
    assert releases.run({"1": 10, "2": 100}, DAY + 3 * HOUR) == approx({"1": 0.1, "2": 0.1})


def test_several_canaries_share_the_baselines_number(database):
    rates = Releases(database).run({"1": 80, "2": 10, "3": 10}, DAY)
    assert rates == approx({"1": 0.1, "2": 0.4, "3": 0.4}, rel=0.25)


def test_it_stops_at_the_number_that_is_set_or_after_a_week(database):
    releases, mix = Releases(database, min_per_new_variant=10), {"1": 40, "2": 4}
    rates = [releases.send(mix, DAY + minute * 60)["2"] for minute in range(6)]
    assert rates[1] > 0.5
    assert rates[-1] == approx(0.1)
    assert releases.run({"1": 20, "3": 2}, 2 * DAY)["3"] > 0.3
    assert releases.run({"1": 20, "3": 2}, 9.5 * DAY)["3"] == approx(0.1)


def test_zero_turns_it_off(database):
    assert Releases(database, min_per_new_variant=0).run({"1": 20, "2": 2}, DAY)["2"] == approx(0.1)
