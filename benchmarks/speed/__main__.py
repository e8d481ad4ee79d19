"""python -m benchmarks.speed [PART...] [--rounds 3]"""

import argparse
import statistics
from collections import defaultdict
from contextlib import ExitStack
from functools import partial

from benchmarks.speed import features, ingest, judging, ways_in
from benchmarks.speed.far_end import FarEnd
from benchmarks.speed.load import in_new_folder
from tests.support.servers import Postgres, Redis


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
    ours = {f"tracejudge on {sdk}": partial(judging.tracejudge, cheap=sdk) for sdk in ("openai", "anthropic")}
    peers = {name: partial(judging.peer, name) for name in ("phoenix-evals", "deepeval", "openai SDK")}
    medians = interleaved({name: partial(measure, verdicts=12_000) for name, measure in (ours | peers).items()}, rounds)
    show("ratio to phoenix-evals", {name: medians[name] / medians["phoenix-evals"] for name in ours})
    half = statistics.mean(medians[name] for name in ours) / 2
    show("own delay", in_new_folder(partial(judging.own_delay, seconds=45, traces_a_second=half)))


def scaling(rounds):
    def distributed(folder, workers):
        with Postgres(durable=True) as postgres, Redis(folder) as redis:
            roles = [["sampler"], *[["worker"]] * workers, ["scheduler"]]
            servers = {"database": postgres.new_database(), "broker": redis.url}
            return judging.tracejudge(folder, 960 * workers, roles=roles, concurrency=32, **servers)

    medians = interleaved({f"{count} workers": partial(distributed, workers=count) for count in (1, 4)}, rounds)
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


def once(measure):
    return lambda _rounds: show("result", in_new_folder(measure))


PARTS = {
    "ingest": ingest_against_peers,
    "judging": judging_against_peers,
    "scaling": scaling,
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
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default the first four")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for part in options.parts or list(PARTS)[:4]:
        print(part, flush=True)
        PARTS[part](options.rounds)
