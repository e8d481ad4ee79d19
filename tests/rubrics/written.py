"""Rubric files for tests."""

import yaml

from rubrics.loader import load_rubric

PASS_FAIL = {"question": "Is it polite?", "pass": "It is polite.", "fail": "It is rude."}
LEVELS = {
    "question": "How clear is it?",
    "levels": {
        "clear": {"score": 1, "anchor": "Plain at once.", "example": "Turn left."},
        "murky": {"score": 0, "anchor": "Makes no sense.", "example": "Leftwards thus."},
        "fair": {"score": 0.5, "anchor": "Takes a second reading.", "example": "Left is the turn."},
    },
    "pass_from": "fair",
}


def rubric_from(folder, document, name="mine"):
    path = folder / f"{name}.yaml"
    path.write_text(document if isinstance(document, str) else yaml.safe_dump(document, sort_keys=False))
    return load_rubric(path)
