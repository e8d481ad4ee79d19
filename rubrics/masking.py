"""Gives a rubric's text the placeholders that the same values have in a masked trace."""

from dataclasses import replace

from judgecore.masking import Masker
from rubrics.rubric import Rubric


def masked_rubric(rubric: Rubric, masker: Masker) -> Rubric:
    """The version stays that of the text as written, so it is the same under every masking key."""
    check = rubric.check
    return replace(
        rubric,
        system=masker.text(rubric.system),
        reference=rubric.reference and masker.text(rubric.reference),
        check=check and replace(check, known=tuple(masker.values_in(check.plain_rule).items())),
    )
