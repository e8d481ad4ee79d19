"""Gives a rubric's text the placeholders that the same values have in a masked trace."""

from dataclasses import replace

from judgecore.masking import Masker
from rubrics.rubric import Rubric


def masked_rubric(rubric: Rubric, masker: Masker) -> Rubric:
    """The version stays that of the text as written, so it is the same under every masking key."""
    if check := rubric.check:
        known = masker.values_in(f"{check.plain_rule}\n{rubric.reference or ''}")
        check = replace(check, known=tuple(known.items()))
    reference = rubric.reference and masker.text(rubric.reference)
    return replace(rubric, system=masker.text(rubric.system), reference=reference, check=check)
