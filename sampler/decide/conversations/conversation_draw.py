"""Decides whether an idle conversation is sampled. It does no I/O.

Every decision about one conversation uses the same random number, and its rate never falls. A conversation is
therefore in the sample exactly when that number is below its latest rate, which is the probability that its latest
verdict carries. No limit here depends on the random number, so none can favour sampled conversations.
"""

from collections.abc import Sequence
from dataclasses import replace

from judgecore.settings.sampling import FAILED_TOOLS, Sampling
from judgecore.store.ingest.conversations import ConversationOutcome
from judgecore.store.ingest.turns import TurnRecord
from judgecore.thinning import Thinning
from sampler.decide.conversations.turns import is_shared
from sampler.decide.strata import SamplingRate, is_sampled, sampling_rate_of
from sampler.decide.thumbs_down import with_thumbs_down

# After this many decisions, only the first failed tool call or thumbs-down makes a conversation be decided again.
MOST_DECISIONS = 10


def conversation_rate(sampling: Sampling, in_order: Sequence[TurnRecord]) -> SamplingRate:
    """A conversation is treated as one trace that has the spans of all its turns."""
    details = [turn.details for turn in in_order]
    trace_state = next((each.trace_state for each in details if each.trace_state), "")
    return sampling_rate_of(
        sampling, any(each.failed_tools for each in details), _conditions_met(in_order), trace_state
    )


def conversation_segments(earlier: ConversationOutcome, in_order: Sequence[TurnRecord]) -> str:
    """Returns JSON. A conversation keeps the segments that its latest turn had at its first decision."""
    latest = (turn.details.segments for turn in reversed(in_order) if turn.details.segments != "{}")
    return earlier.segments if earlier.decisions else next(latest, "{}")


def _conditions_met(in_order: Sequence[TurnRecord]) -> set[str]:
    return {condition for turn in in_order for condition in turn.details.conditions_met}


def next_outcome(
    sampling: Sampling,
    earlier: ConversationOutcome,
    in_order: Sequence[TurnRecord],
    now: float,
    thinning: Thinning | None = None,
    everything: bool = False,
    down_rate: float | None = None,
) -> ConversationOutcome:
    """A conversation of one turn is drawn too, so that its text is there for the judge if it resumes.

    `down_rate` is given if a user gave the conversation, or one of its turns, a thumbs-down.
    """
    if earlier.reason in ("shared_id", "erased") or not in_order:
        return earlier
    if is_shared(in_order):
        return replace(earlier, reason="shared_id")
    chance = conversation_rate(sampling, in_order)
    is_raised = (chance.stratum == FAILED_TOOLS != earlier.stratum) or (everything and earlier.rate < 1)
    is_raised |= down_rate is not None and not earlier.has_thumbs_down
    if not is_raised and len(in_order) == earlier.turn_count:
        return earlier
    if not is_raised and earlier.decisions >= MOST_DECISIONS:
        return replace(earlier, reason="revision_limit")
    chance = chance.thinned(thinning) if thinning else chance
    if down_rate is not None:
        chance = with_thumbs_down(chance, down_rate, sampling, _conditions_met(in_order))
    rate = 1.0 if everything else max(chance.rate, earlier.rate)
    sampled, has_two_turns = is_sampled(sampling, in_order[0].key, rate), len(in_order) > 1
    return ConversationOutcome(
        reason="" if has_two_turns else "one_turn",
        decisions=earlier.decisions + has_two_turns,
        revision=earlier.revision + (sampled and has_two_turns),
        turn_count=len(in_order),
        decided_at=now,
        traced_at=earlier.traced_at if earlier.decisions else in_order[-1].started_at,
        segments=conversation_segments(earlier, in_order),
        stratum=chance.stratum,
        rate=rate,
        upstream=chance.upstream,
        sampled=sampled,
        has_thumbs_down=down_rate is not None,
    )
