"""How much less a sample is worth when some of its traces come from one conversation."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

# Until the data says otherwise, the traces of a conversation are taken to agree, with the weight of this many.
_PRIOR_CONVERSATIONS = 3
Floats = NDArray[np.float64]
Number = TypeVar("Number", float, Floats)


def design_effect(
    weight: Number, weight2: Number, passed: Number, pairs: Number, pairs_passed: Number, pairs_both: Number
) -> Floats:
    """The factor on a pass rate's variance, from sums of w, w² and wy, and of w·w', w·w'y and w·w'yy' over pairs."""
    tiny = 1e-9
    rate = passed / (weight + tiny)
    covariance = pairs_both - 2 * rate * pairs_passed + rate**2 * pairs
    conversations = weight**2 / (weight2 + pairs + tiny)
    prior = _PRIOR_CONVERSATIONS * pairs / (conversations + tiny) / 4
    correlation = np.clip((covariance + prior) / (pairs * rate * (1 - rate) + prior + tiny), 0, 1)
    return np.asarray(1 + correlation * np.maximum(pairs, 0) / (weight2 + tiny))
