"""Loads trace files into the span buffer, so that commands read them exactly as `serve` would."""

import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.feedback import Feedback
from judgecore.fragment import Fragment
from judgecore.settings import Settings
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, decisions, samples
from judgecore.times import HOUR
from judgecore.trace import Sample, Skip
from rubrics.config import Config
from rubrics.rubric import Rubric
from sampler.decide.conversations.turns import conversation_key
from sampler.decide.decider import Decider
from sampler.decide.summary import Summary
from sampler.feedback.recording import masked_feedback, record_feedback
from sampler.feedback.telemetry import feedback_in
from sampler.files import read_file
from sampler.otlp.fragments import BAD_IDS, read_bodies, split
from tracejudge.output.terminal import complain, progress
from tracejudge.queries.inspection import FileTrace

# This delay stops a `serve` on the same database from deciding a trace whose other spans are later in the file.
_READING_SECONDS = HOUR
_COMMIT_BYTES = 8 * 2**20


class TraceFileLoader:
    """`sizes` has the bytes of each trace, in order of first appearance."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.sizes: Counter[str] = Counter()
        self._database = database
        self._settings = settings
        self._feedback: list[Feedback] = []

    @property
    def trace_ids(self) -> Collection[str]:
        return self.sizes.keys()

    def load(self, files: Iterable[Path]) -> None:
        batch: list[Fragment] = []
        size = 0
        with progress("Reading traces") as advance:
            for file in files:
                for request in read_file(file, complain):
                    fragments, rejected = split(request, self._settings)
                    if rejected:
                        complain(f"{file}: {rejected} spans were left out: {BAD_IDS}")
                    batch += fragments
                    self._feedback += feedback_in(request, fragments, self._settings.reading)
                    size += sum(fragment.size for fragment in fragments)
                    if size > _COMMIT_BYTES:
                        advance(self._commit(batch))
                        batch, size = [], 0
            advance(self._commit(batch))
        if not self.trace_ids:
            raise UserError("The files hold no span that could be read.")

    def _commit(self, fragments: list[Fragment]) -> int:
        known = len(self.trace_ids)
        feedback = masked_feedback(self._feedback, keys.masker(self._database, self._settings))
        self._feedback = []
        with self._database.write() as connection:
            now = time.time()
            buffer.add(connection, fragments, now, now + _READING_SECONDS)
            record_feedback(connection, feedback, self._settings.sampling, now)
        for fragment in fragments:
            self.sizes[fragment.trace_id] += fragment.size
        return len(self.trace_ids) - known


@contextmanager
def scratch_database() -> Iterator[Database]:
    """A temporary database keeps memory use flat and leaves the user's database untouched."""
    with tempfile.TemporaryDirectory() as folder, closing(Database.scratch(Path(folder))) as database:
        yield database


def samples_in_file(
    file: Path, database: Database, config: Config, rubric: Rubric
) -> Iterator[tuple[str, Sample | Skip]]:
    """Samples everything into a temporary database, so that it is stitched and masked exactly as live traffic is.

    Yields each trace, or else each conversation, with its subject id. `database` only lends its masking key.
    """
    # The other rubrics in use decide whether a turn is given the turns before it.
    settings, rubrics = config.settings, {**config.rubrics, rubric.name: rubric}
    with scratch_database() as scratch:
        keys.copy(database, scratch)
        loader = TraceFileLoader(scratch, settings)
        loader.load([file])
        conversations = Decider(scratch, settings, rubrics).decide_now(loader.trace_ids, time.time(), everything=True)
        with scratch.read() as connection:
            for subject_id in conversations if rubric.scope == "conversation" else loader.trace_ids:
                yield from samples.get(connection, [subject_id]).items()
                if (decision := decisions.get(connection, [subject_id]).get(subject_id)) and decision.skip:
                    yield subject_id, Skip(decision.skip)


def read_files(files: Iterable[Path], settings: Settings) -> Iterator[list[FileTrace]]:
    """Yields the turns of each conversation together, in order. Any other trace is in a list of its own."""
    with scratch_database() as database:
        loader = TraceFileLoader(database, settings)
        loader.load(files)
        with database.read() as connection:
            groups = defaultdict(list)
            for chunk in chunks(loader.trace_ids):
                summaries = buffer.summaries(connection, chunk)
                for trace_id in chunk:
                    groups[conversation_key(Summary.merged(summaries[trace_id]).prescan()) or trace_id].append(trace_id)
            for batch in buffer.in_rounds(list(groups.values()), lambda group: sum(loader.sizes[key] for key in group)):
                yield from _read_groups(connection, batch, settings)


def _read_groups(connection: Connection, groups: list[list[str]], settings: Settings) -> Iterator[list[FileTrace]]:
    trace_ids = list(chain.from_iterable(groups))
    summaries, bodies = buffer.summaries(connection, trace_ids), buffer.bodies(connection, trace_ids)

    def read(trace_id: str) -> FileTrace:
        summary = Summary.merged(summaries[trace_id])
        prescan = None if summary.is_unreadable else summary.prescan()
        return FileTrace(trace_id, summary, read_bodies(bodies[trace_id], settings, prescan))

    for group in groups:
        yield sorted(map(read, group), key=lambda trace: (trace.started_at, trace.trace_id))
