from pytest import approx

from judgecore.times import DAY
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_traces, trace_id


class Releases:
    def __init__(self, database, minimum):
        self.pipeline, self.sent = Pipeline(database, sampling={"min_per_new_variant": minimum}), 0
        self.send("1", days_ago=2)

    def send(self, version, environment="production", days_ago=0, count=30):
        """Returns the sampling rate that each of the traces got."""
        keys, self.sent = range(self.sent, self.sent + count), self.sent + count
        attributes = {"service.version": version, "deployment.environment": environment}
        self.pipeline.decide(agent_traces(keys, attributes=attributes, at=self.pipeline.now - 60 - days_ago * DAY))
        return sorted((self.pipeline.decision(trace_id(key)).rate for key in keys), reverse=True)


def test_the_first_traces_of_a_new_version_are_all_judged_in_each_environment(database):
    releases = Releases(database, 40)
    releases.send("1", "staging", days_ago=2)
    assert releases.send("1") == approx([0.1] * 30)
    assert releases.send("2", "staging", days_ago=1, count=50) == approx([1] * 40 + [0.1] * 10)
    assert releases.send("2") == [1] * 30
    assert releases.send("2") == approx([1] * 10 + [0.1] * 20)


def test_only_three_new_versions_a_day_are_sampled_more(database):
    releases = Releases(database, 40)
    assert [releases.send(version, count=1)[0] for version in "2345"] == approx([1, 1, 1, 0.1])


def test_a_minimum_of_zero_turns_it_off(database):
    assert Releases(database, 0).send("2") == approx([0.1] * 30)
