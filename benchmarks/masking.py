"""Counts the secrets that masking misses and the ordinary texts that it changes.

python -m benchmarks.masking [-v]
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from judgecore.masking import Masker
from judgecore.settings.privacy import Privacy

CASES = Path(__file__).parent.parent / "tests/judgecore/masking_cases"
# The cases are completed here, so that no scanner takes their files for a leak.
_FILLERS = {
    "\u2039p\u203a": "Tr0ub4dor!x9",
    "\u2039w\u203a": "marzipan",
    "\u2039t\u203a": "q7Xk2LmP" + "9vRt4WzB" + "8nYc3HdF" + "6jGs5KaE1uZo",
    "\u2039h\u203a": "3f9a1c7e" + "5b2d8046" + "e1a7c39f" + "60b4d825",
    "⏎": "\n",
}


class Case(NamedTuple):
    text: str
    secrets: list[str]

    def is_wrong(self, masked: str) -> bool:
        """A secret counts as missed if any six characters of it in a row are left, beyond those in the other text."""
        if not self.secrets:
            return masked != self.text
        around = re.sub("|".join(map(re.escape, self.secrets)), " ", self.text)
        parts = (secret[start : start + 6] for secret in self.secrets for start in range(max(len(secret) - 5, 1)))
        left = re.sub(r"\[\w+:[0-9a-f]{8}( ending \d{4})?\]", " ", masked)
        return any(left.count(part) > around.count(part) for part in parts)


def read_cases(name: str) -> list[Case]:
    cases = []
    for line in (CASES / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("# "):
            for mark, filler in _FILLERS.items():
                line = line.replace(mark, filler)
            cases.append(Case(re.sub("[«»]", "", line), re.findall("«(.*?)»", line, re.DOTALL)))
    return cases


def report(mask: Callable[[str], str]) -> None:
    for name in ("tuned", "held_out"):
        cases = read_cases(name)
        wrong = [case for case in cases if case.is_wrong(mask(case.text))]
        secret, missed = (sum(bool(case.secrets) for case in among) for among in (cases, wrong))
        print(f"{name}: {missed} of {secret} missed, {len(wrong) - missed} of {len(cases) - secret} wrongly masked")
        for case in wrong if "-v" in sys.argv else ():
            print(f"  {case.text!r} -> {mask(case.text)!r}")


if __name__ == "__main__":
    report(Masker(Privacy(), b"key").text)
