"""Says how often the strong judge overturns the cheap one, and what to change if that is too often."""

from dataclasses import dataclass
from typing import Any

from judgecore.tally import Tally
from judgestats.estimates import Interval
from worker.reporting import rate_estimates

# A cheap judge is not good enough if its rate clearly moves by less than this for each point of a real change.
_LEAST_RESPONSE = 0.7
# A smaller share of overturned verdicts is never held against the cheap judge.
_NEGLIGIBLE = 0.02
_LOWEST_RESPONSE = 0.1


@dataclass(frozen=True, slots=True)
class Overturns:
    """The weighted shares of the cheap judge's `passes` and `fails` that the strong judge overturns.

    Each is None if the strong judge has seen too few. `cheap_rate` is the share of traffic that the cheap judge passes.
    """

    cheap_rate: float
    passes: Interval | None
    fails: Interval | None

    @property
    def response(self) -> float:
        """How far the cheap judge's rate moves for each point of a change in the pass rate (Youden's J)."""
        return max(self._response(*(share.value if share else 0 for share in self._shares)), _LOWEST_RESPONSE)

    @property
    def summary(self) -> str:
        shares = [
            f"{share.value:.0%} ({share.low * 100:.0f} to {share.high * 100:.0f}) of the cheap judge's {kind}"
            for kind, share in zip(("passes", "fails"), self._shares, strict=True)
            if share
        ]
        return f"The strong judge overturns {' and '.join(shares)}."

    @property
    def remedy(self) -> str:
        false_passes, false_fails = self._errors(*(share.value if share else 0 for share in self._shares))
        fault, outcome = ("lenient", "fail") if false_passes >= false_fails else ("harsh", "pass")
        return (
            f"The cheap judge is too {fault}. The pass rate corrects for that, but single verdicts are often wrong "
            f"and a fall is harder to see. Set a better model under `judges.cheap`, or say more clearly in the rubric "
            f"what must {outcome}."
        )

    def advice(self, most_disagreement: float) -> str | None:
        """Returns the remedy if the cheap judge is not good enough even at the low end of both intervals."""
        lows = [share.low if share else 0 for share in self._shares]
        wrong = sum(self._errors(*lows))
        is_weak = wrong > most_disagreement or (wrong > _NEGLIGIBLE and self._response(*lows) < _LEAST_RESPONSE)
        return self.remedy if is_weak else None

    def record(self, most_disagreement: float) -> dict[str, Any]:
        passes, fails = (share and share._asdict() for share in self._shares)
        return {"passes": passes, "fails": fails, "advice": self.advice(most_disagreement)}

    @property
    def _shares(self) -> tuple[Interval | None, Interval | None]:
        return self.passes, self.fails

    def _errors(self, passes: float, fails: float) -> tuple[float, float]:
        """Returns the shares of all traffic that the cheap judge wrongly passes and wrongly fails."""
        return self.cheap_rate * passes, (1 - self.cheap_rate) * fails

    def _response(self, passes: float, fails: float) -> float:
        false_passes, false_fails = self._errors(passes, fails)
        good = self.cheap_rate - false_passes + false_fails
        return 1 - false_fails / good - false_passes / (1 - good) if 1e-9 < good < 1 - 1e-9 else 1


def overturns_in(sums: Tally) -> Overturns | None:
    """Returns None until the strong judge has seen enough of the cheap judge's passes or of its fails."""
    passes, fails = rate_estimates.overturned(sums)
    return Overturns(sums.first_pass_w / sums.first_w, passes, fails) if passes or fails else None
