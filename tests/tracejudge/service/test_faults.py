import pytest

from benchmarks.faults import fault_run, shortfalls


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("shape", "kinds", "only"), [("embedded", 12, ""), ("distributed", 15, "^(?!sinks slow|clock forward)")]
)
def test_each_kind_of_fault_loses_and_doubles_nothing(tmp_path, shape, kinds, only):
    """Two of the longest faults run in one shape only here, to keep the tests quick."""
    counts = fault_run(tmp_path, shape, traces=100 * kinds, faults=kinds, seed=1, only=only, seconds_apart=1)
    assert len(counts["faults"]) + len(counts["faults that this machine does not allow"]) == kinds
    assert shortfalls(counts) == [], counts
