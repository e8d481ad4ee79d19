import pytest

from benchmarks.faults import fault_run, shortfalls


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("shape", "kinds"), [("embedded", 6), ("distributed", 12)])
def test_each_kind_of_fault_loses_and_doubles_nothing(tmp_path, shape, kinds):
    counts = fault_run(tmp_path, shape, traces=100 * kinds, faults=kinds, seed=1)
    assert len(counts["faults"]) == kinds
    assert shortfalls(counts) == [], counts
