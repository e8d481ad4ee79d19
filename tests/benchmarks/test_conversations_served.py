from benchmarks.conversations_served import serve_and_check
from tests.support.tau_bench import tau_runs


def test_a_trace_for_each_turn_gives_one_verdict_for_each_sampled_conversation(shared_data, tmp_path):
    counts = serve_and_check(tmp_path, tau_runs(shared_data)[:8], "embedded", history=False, idle_seconds=3)
    assert counts["with_a_failed_tool"] == 2
