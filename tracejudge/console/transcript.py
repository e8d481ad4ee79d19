"""Splits a transcript into blocks for the labelling page."""

from judgecore.settings.judges import Judges
from judgecore.trace import Transcript
from rubrics.rubric import Rubric
from tracejudge.queries.transcripts import ShownTranscript, whole_transcript


def as_judged(transcript: Transcript, rubric: Rubric, judges: Judges) -> ShownTranscript:
    return whole_transcript(transcript, rubric)
