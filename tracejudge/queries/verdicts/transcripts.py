"""Reads a stored transcript as blocks. They come from the code that writes the judge's prompt, so the two agree."""

import html
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from judgecore.failure_mode import FailureMode
from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.trace import Sample, Transcript
from judgecore.verdict import Verdict
from rubrics.config import Config
from rubrics.prompt.rendering import render
from rubrics.rubric import Rubric
from tracejudge.queries.rates.failures import modes_of_subject
from tracejudge.queries.verdicts.conversations import verdicts_at_any_status

# The trace's text is escaped before these patterns see it, so each match is a real tag.
_PART = re.compile(
    r'<(?P<nesting>/?)trace:sub_agent>|<trace:cut blocks="(?P<left_out>\d+)"/>'
    r'|<trace:(?P<tag>\w+)(?: agent="(?P<agent>[^"]*)"| turn="(?P<turn>\d+)")*>'
    r"\n(?P<body>.*?)\n</trace:(?P=tag)>",
    re.DOTALL,
)
_CUT = re.compile(r'<trace:cut characters="(\d+)"/>')
_ROOM_FOR_EVERYTHING = 10**12


class TranscriptBlock(NamedTuple):
    """`cut` characters were removed between `text` and `rest`; under the tag "cut", that many whole blocks.

    The tags "sub_agent" and "/sub_agent" have no text, and enclose the blocks of a sub-agent. In a conversation,
    `turn` is the number of the turn that the block opens. A `repeat` is a tool result that equals the last one of
    the same call, and has no text.
    """

    tag: str
    text: str = ""
    cut: int = 0
    rest: str = ""
    agent: str = ""
    turn: int = 0
    repeat: bool = False


class ShownTranscript(NamedTuple):
    """`caveats` say how the blocks may differ from what the judge was given."""

    blocks: list[TranscriptBlock]
    cut: bool
    caveats: tuple[str, ...] = ()

    @property
    def history(self) -> range:
        """The places of the blocks from before the request, without the agents' instructions and tools."""
        tags = [block.tag for block in self.blocks]
        earlier = [place for place, tag in enumerate(tags) if tag.startswith("earlier_")]
        return range(earlier[0], earlier[-1] + 1) if earlier else range(0)


@dataclass(frozen=True)
class JudgedSubject:
    """A trace or a revision of a conversation. `shown` is the transcript as the first verdict's judge saw it.

    `sample` and `shown` are None once the transcript has expired. `labelled` has people's labels by rubric.
    """

    subject_id: str
    verdicts: list[Verdict]
    sample: Sample | None
    shown: ShownTranscript | None
    labelled: dict[str, labels.Label]
    failure_modes: dict[tuple[str, str], FailureMode]

    def record(self) -> dict[str, Any]:
        shown = self.shown
        return {
            "subject_id": self.subject_id,
            "blocks": shown and [block._asdict() for block in shown.blocks],
            "cut": shown and shown.cut,
            "caveats": shown.caveats if shown else (),
            "verdicts": [verdict.record() for verdict in self.verdicts],
        }


def judged_subject(
    database: Database, config: Config, subject_id: str, rubric: str | None = None, version: str | None = None
) -> JudgedSubject:
    """The verdict of that `rubric` and `version` comes first. Otherwise each rubric's latest verdict comes first."""
    with database.read() as connection:
        found = verdicts_at_any_status(connection, [subject_id])
        sample, labelled = labels.sample_of(connection, subject_id), labels.of_trace(connection, subject_id)
        failure_modes = modes_of_subject(connection, subject_id)
    found.sort(key=lambda each: (each.rubric != rubric, each.rubric, each.rubric_version != version, -each.judged_at))
    shown = None
    if sample and found:
        shown = _as_judged(sample.trace.transcript, found[0], config.rubrics.get(found[0].rubric))
    elif sample:
        shown = whole_transcript(sample.trace.transcript)
    return JudgedSubject(subject_id, found, sample, shown, labelled, failure_modes)


def whole_transcript(transcript: Transcript, rubric: Rubric | None = None) -> ShownTranscript:
    return _shown(rubric.with_reference(transcript) if rubric else transcript, _ROOM_FOR_EVERYTHING)


def _as_judged(transcript: Transcript, verdict: Verdict, rubric: Rubric | None) -> ShownTranscript:
    """Goes by what the verdict recorded, since the judges and the rubric may have changed since."""
    final, pair, caveats = verdict.final, None, []
    if rubric and rubric.version == verdict.rubric_version:
        transcript = rubric.with_reference(transcript)
    elif rubric and rubric.reference and not transcript.reference:
        caveats.append("The rubric has changed since, so its reference answer is not shown.")
    if rubric and rubric.kind == "pairwise" and (reference := transcript.reference) and final.model:
        transcript, pair = replace(transcript, reference=None), (transcript.answer, reference)
        caveats.append("The judge saw the answer and the reference in both orders. Here the answer is first.")
    if "trace_cut" in final.flags and not final.cut_to_tokens:
        caveats.append("The judge's copy was shortened to fit its context, and where was not recorded. This is whole.")
    return _shown(transcript, final.cut_to_tokens or _ROOM_FOR_EVERYTHING, pair)._replace(caveats=tuple(caveats))


def _shown(transcript: Transcript, room_tokens: int, pair: tuple[str, str] | None = None) -> ShownTranscript:
    # The prompt's own escaping cannot be undone, and would show `<s>` as `&lt;s>`.
    text, cut = render(transcript, room_tokens, pair, escape=html.escape)
    return ShownTranscript([_block(part) for part in _PART.finditer(text)], cut)


def _block(part: re.Match[str]) -> TranscriptBlock:
    if part["nesting"] is not None:
        return TranscriptBlock(f"{part['nesting']}sub_agent")
    if part["left_out"]:
        return TranscriptBlock("cut", cut=int(part["left_out"]))
    block, body = TranscriptBlock(part["tag"], agent=part["agent"] or "", turn=int(part["turn"] or 0)), part["body"]
    if body.startswith("<trace:repeat "):
        return block._replace(repeat=True)
    text, cut, rest = _CUT.split(body) if _CUT.search(body) else (body, 0, "")
    return block._replace(text=html.unescape(text), cut=int(cut), rest=html.unescape(rest))
