"""Loads trace files into the span buffer, so that `inspect` and `judge` read them exactly as `serve` would."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from judgecore.errors import UserError
from judgecore.feedback import Feedback
from judgecore.fragment import Fragment
from judgecore.settings import Settings
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.store.ingest import buffer
from judgecore.times import HOUR
from sampler.decide.conversations.turns import conversation_key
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
    """`trace_ids` are in order of first appearance."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.trace_ids: dict[str, None] = {}
        self._database = database
        self._settings = settings
        self._feedback: list[Feedback] = []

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
        self.trace_ids |= dict.fromkeys(fragment.trace_id for fragment in fragments)
        return len(self.trace_ids) - known


@contextmanager
def scratch_database() -> Iterator[Database]:
    """A temporary database keeps memory use flat and leaves the user's database untouched."""
    with tempfile.TemporaryDirectory() as folder, closing(Database.scratch(Path(folder))) as database:
        yield database


def read_files(files: Iterable[Path], settings: Settings) -> Iterator[list[FileTrace]]:
    """Yields the turns of each conversation together, in order. Any other trace is in a list of its own."""
    with scratch_database() as database:
        loader = TraceFileLoader(database, settings)
        loader.load(files)
        with database.read() as connection:

            def summary_of(trace_id: str) -> Summary:
                return Summary.merged(buffer.summaries(connection, [trace_id])[trace_id])

            def read(trace_id: str) -> FileTrace:
                bodies = buffer.bodies(connection, [trace_id])[trace_id]
                return FileTrace(trace_id, summary_of(trace_id), read_bodies(bodies, settings))

            groups = defaultdict(list)
            for trace_id in loader.trace_ids:
                groups[conversation_key(summary_of(trace_id).prescan()) or trace_id].append(trace_id)
            for trace_ids in groups.values():
                yield sorted(map(read, trace_ids), key=lambda trace: (trace.started_at, trace.trace_id))
