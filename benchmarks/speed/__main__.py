"""python -m benchmarks.speed [PART...] [--rounds 3]"""

import argparse
import statistics
from collections import defaultdict
from contextlib import ExitStack
from functools import partial

from benchmarks.speed import conversations, features, ingest, judging, ways_in
from benchmarks.speed.far_end import FarEnd
from benchmarks.speed.load import in_new_folder
from tests.support.servers import Postgres


def show(name, figures):
    numbers = (f"{value:,.{0 if value >= 100 else 2}f} {unit}" for unit, value in figures.items())
    print(f"  {name}: {'; '.join(numbers)}", flush=True)


def interleaved(contenders, rounds):
    """The machine's speed drifts, so the contenders take turns. Returns each one's median of its first figure."""
    results = defaultdict(list)
    for _ in range(rounds):
        for name, measure in contenders.items():
            show(name, figures := in_new_folder(measure))
            results[name].append(next(iter(figures.values())))
    medians = {name: statistics.median(values) for name, values in results.items()}
    show("medians", medians)
    return medians


def ingest_against_peers(rounds):
    contenders = {"tracejudge": ingest.tracejudge, "MLflow": ingest.mlflow, "Phoenix": ingest.phoenix}
    medians = interleaved({name: partial(measure, seconds=60) for name, measure in contenders.items()}, rounds)
    show("ratio", {"x the faster peer": medians["tracejudge"] / max(medians["MLflow"], medians["Phoenix"])})


def judging_against_peers(rounds):
    ours = {
        # More than the peers get, since at our rate the number of calls in flight is still growing after 3,000.
        f"tracejudge on {sdk}": partial(judging.tracejudge, verdicts=28_000, cheap=sdk)
        for sdk in ("openai", "anthropic")
    }
    peers = {name: partial(judging.peer, name, verdicts=12_000) for name in ("phoenix-evals", "deepeval", "openai SDK")}
    medians = interleaved(ours | peers, rounds)
    show("ratio to phoenix-evals", {name: medians[name] / medians["phoenix-evals"] for name in ours})


def delay(_rounds):
    """A short flood of traces that are all judged takes as long to work off as a long one at the default rates."""
    for successes, flood_seconds in ((0.1, 45), (1, 10)):
        show(f"peak, sampling {successes:.0%}", peak := in_new_folder(judging.whole_pipeline, flood_seconds, successes))
        show("at half of that", in_new_folder(judging.whole_pipeline, 45, successes, peak["traces/s"] / 2))


def scaling(rounds):
    medians = interleaved({f"{count} workers": partial(judging.distributed, workers=count) for count in (1, 4)}, rounds)
    show("ratio", {"x": medians["4 workers"] / medians["1 workers"]})


def each_way_in(_rounds):
    def measure(folder, send, on_postgres, inline=False):
        with ExitStack() as stack:
            sections = {"database": stack.enter_context(Postgres(durable=True)).new_database()} if on_postgres else {}
            if inline:
                backend = stack.enter_context(FarEnd(folder)).url
                sections["export"] = [
                    {"type": "otlp", "endpoint": backend, "inline": True, "inline_deadline_seconds": 10}
                ]
            return ingest.tracejudge(folder, 10, send, quiet_seconds=2, **sections)

    ways = {name: partial(measure, send=send) for name, send in ways_in.SENDERS.items()}
    ways["in-line mode"] = partial(measure, send=ways_in.protobuf, inline=True)
    for name, way in ways.items():
        for database in ("SQLite", "PostgreSQL"):
            show(f"{name}, {database}", in_new_folder(partial(way, on_postgres=database == "PostgreSQL")))


def conversation_ids(rounds):
    medians = interleaved(
        {name: partial(conversations.cpu_time, **case) for name, case in conversations.CASES.items()}, rounds
    )
    show("ratio to no ids", {name: cost / medians["no ids"] for name, cost in medians.items()})
    show("buffer", in_new_folder(conversations.buffer_size))


def once(measure):
    return lambda _rounds: show("result", in_new_folder(measure))


PARTS = {
    "ingest": ingest_against_peers,
    "judging": judging_against_peers,
    "delay": delay,
    "scaling": scaling,
    "conversations": conversation_ids,
    "start": once(features.start_up),
    "ways": each_way_in,
    "files": once(features.files),
    "pull": once(features.pull),
    "sinks": once(features.sinks),
    "offline": once(features.offline),
    "soak": once(partial(features.soak, minutes=30, spans_a_second=2000)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default the first five")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for part in options.parts or list(PARTS)[:5]:
        print(part, flush=True)
        PARTS[part](options.rounds)
