"""Whether a judge leans towards long answers more than people do."""

import numpy as np

from judgestats.agreement import Ints
from judgestats.estimates import Z95, Floats, Interval, Mask

_FEWEST_ITEMS = 20


def length_bias(scores: Floats, is_long: Mask, people: Ints, weights: Floats) -> Interval | None:
    """How much higher the judge scores long answers than short ones to which people gave the same label.

    Comparing within each label keeps apart a judge that likes length from long answers that are better.
    """
    if len(scores) < _FEWEST_ITEMS:
        return None
    _, group = np.unique(people, return_inverse=True)

    def centred(values: Floats) -> Floats:
        return np.asarray(values - (np.bincount(group, weights * values) / np.bincount(group, weights))[group])

    length, score = centred(is_long.astype(float)), centred(scores)
    spread = float(weights @ length**2)
    if spread < 1e-9:
        return None
    effect = float(weights @ (length * score)) / spread
    margin = Z95 * float(np.linalg.norm(weights * length * (score - effect * length))) / spread
    return Interval(effect, effect - margin, effect + margin)
