"""Proposes guidance from people's labels, and measures it on labels that the proposing model never saw.

The labels are split in two. Guidance is proposed from each half and tested on the other, so every label tests once.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from judgecore.errors import UserError
from judgecore.prompt import JudgeUnavailable, Prompt, Reply, estimate_tokens
from judgecore.store import keys
from judgestats.paired import halves
from rubrics.editing import EditedRubric, with_guidance
from rubrics.prompt.reply import MalformedReply
from rubrics.rubric import Rubric
from worker.budget.prices import price_schedule, prompt_bytes, with_known_context
from worker.evals.drafts.copied_text import SourceText
from worker.evals.drafts.label_agreement import AgreementChange, agreement_change
from worker.evals.drafts.proposal import GuidanceProposal, ProposalRequest, proposal_request, read_proposal
from worker.evals.drafts.subjects import Judgments, RunPrice, StoredSubject, SubjectJudge, related_groups
from worker.judging.retry import RetryingCalls
from worker.providers.client import ProviderClient
from worker.providers.responses import Usage

_FEWEST_LABELS = 20
# With fewer, even a rubric that corrected every one could not be told from chance.
FEWEST_DISAGREEMENTS = 5
_PROPOSAL_TOKENS = 1000
_SPEND_TIER = "tuning"


@dataclass(frozen=True)
class TestedProposal:
    """`held_out` is the result on the half of the labels that the proposal was not made from."""

    proposal: GuidanceProposal
    edited: EditedRubric | None
    held_out: AgreementChange | None

    def record(self) -> dict[str, Any]:
        return self.proposal._asdict() | {"held_out": self.held_out and self.held_out.record()}


@dataclass(frozen=True)
class Tuning:
    """`held_out` joins both halves, each judged with the other's proposal. `tested` has the better proposal first."""

    labels: int
    disagreements: int
    tested: Sequence[TestedProposal] = ()
    held_out: AgreementChange | None = None

    @property
    def tuned(self) -> EditedRubric | None:
        return self.tested[0].edited if self.held_out and self.held_out.is_gain else None

    def record(self) -> dict[str, Any]:
        return {
            "is_gain": self.tuned is not None,
            "labels": self.labels,
            "disagreements": self.disagreements,
            "held_out": self.held_out and self.held_out.record(),
            "proposals": [each.record() for each in self.tested],
        }


class Tuner:
    """Raises UserError at once if the rubric cannot be tuned, or has too few labels."""

    def __init__(self, judge: SubjectJudge, live: Rubric, labelled: Sequence[StoredSubject]) -> None:
        judges = judge.settings.judges
        if live.kind in ("code", "pairwise"):
            raise UserError(f"{live.name} is a {live.kind} rubric. Only pass/fail and levels rubrics can be tuned.")
        if judges.missing:
            raise UserError(judges.missing)
        self.subjects = [each for each in labelled if each.is_judged_by(live)]
        if (separate := len(set(related_groups(self.subjects)))) < _FEWEST_LABELS:
            related = f", from only {separate} different conversations, users and requests"
            raise UserError(
                f"{live.name} has too few labels to measure a gain: {len(self.subjects)}"
                f"{related if separate < len(self.subjects) else ''}. Tuning needs {_FEWEST_LABELS}, and works better "
                "with 50. Label more in the console, with a note wherever the reason is not obvious."
            )
        self._judge, self._live = judge, live
        self._masker = keys.masker(judge.database, judge.settings)
        self.proposer = with_known_context((judges.strong or judges.cheap)[0])

    def price(self) -> RunPrice:
        price = self._judge.price_live(self._live, self.subjects) + self._judge.price(self._live, self.subjects)
        if not (prices := price_schedule(self.proposer)):
            return price + RunPrice(unpriced_models=frozenset([self.proposer.model]))
        prompts = (self._request(self.subjects[side::2], {}).prompt for side in (0, 1))
        usd = sum(prices.cost(Usage(estimate_tokens(prompt_bytes(each)), _PROPOSAL_TOKENS)) for each in prompts)
        return price + RunPrice(usd, usd)

    def run(self) -> Tuning:
        live = self._live
        before = self._judge.judge_live(live, self.subjects)
        subjects = [each for each in self.subjects if before[each.id].label]
        if not subjects:
            raise UserError(f"The judge gave no usable verdict ({before[self.subjects[0].id].error}). See `doctor`.")
        is_error = [before[each.id].label != each.label for each in subjects]
        if sum(is_error) < FEWEST_DISAGREEMENTS:
            return Tuning(len(subjects), sum(is_error))
        sides = halves(related_groups(subjects), is_error)
        parts = [[each for each, side in zip(subjects, sides, strict=True) if side == wanted] for wanted in (0, 1)]
        first, second = requests = [self._request(part, before) for part in parts]
        source = SourceText(first.records + second.records, first.notes + second.notes, live.system)
        proposals = [self._propose(request.prompt, source) for request in requests]
        tested, after = [], dict(before)
        for proposal, unseen in zip(proposals, reversed(parts), strict=True):
            edited = with_guidance(live, proposal.lines) if proposal.lines else None
            after |= self._judge.judge(edited.rubric, unseen) if edited else {}
            tested.append(TestedProposal(proposal, edited, agreement_change(unseen, live, before, live, after)))
        tested.sort(key=lambda each: -each.held_out.change.value if each.held_out and each.edited else 1)
        return Tuning(len(subjects), sum(is_error), tested, agreement_change(subjects, live, before, live, after))

    def _request(self, subjects: Sequence[StoredSubject], judgments: Judgments) -> ProposalRequest:
        return proposal_request(self._live, subjects, judgments, self.proposer, self._masker)

    def _propose(self, prompt: Prompt, source: SourceText) -> GuidanceProposal:
        try:
            with self._judge.progress("Asking for guidance", 1):
                reply = asyncio.run(self._ask(prompt))
            if reply.error:
                raise MalformedReply(reply.error)
            return read_proposal(reply.text, self._live, source)
        except (JudgeUnavailable, MalformedReply) as error:
            raise UserError(
                f"{self.proposer.name} gave no usable proposal: {str(error).rstrip('.')}. Nothing was written. "
                "Run this again, or name another model first under `judges.strong`."
            ) from None

    async def _ask(self, prompt: Prompt) -> Reply:
        """The reply cache keeps only verdicts, so nothing that this reply quotes is stored."""
        async with ProviderClient(self._judge.settings, self._judge.database) as providers:
            calls = RetryingCalls(providers)
            reply = await calls.ask(self.proposer, prompt, _SPEND_TIER, None)
        self._judge.add_spent(calls.spent_usd)
        return reply
