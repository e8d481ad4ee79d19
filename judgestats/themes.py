"""Groups the reasoning of two periods by its words, and finds the groups that grew."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

from judgestats.estimates import Floats, Mask

_GROUPS = 10
_SAME_GROUP_COSINE = 0.6
# Standard errors of growth, allowing for the number of groups.
_BEYOND_CHANCE = 2.75
# Words that fewer traces share are neither used nor shown: they may be about one person.
_FEWEST_TRACES = 3
_LONGEST_TEXT = 600
_LONGEST_PHRASE_WORDS = 8
# Letters only, which leaves out ids, amounts and dates. Chinese and Japanese characters each count as a word.
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|\b[^\W\d_](?:[^\W\d]|'){0,30}\b"


class Reason(NamedTuple):
    text: str
    weight: float


class Group(NamedTuple):
    """The shares are weighted. `members` are places in the later period's reasons, the most typical first."""

    phrase: str
    share_before: float
    share_after: float
    members: list[int]


def grown_groups(before: Sequence[Reason], after: Sequence[Reason]) -> list[Group]:
    """Returns the groups whose share grew significantly, the greatest growth first."""
    texts = [reason.text[:_LONGEST_TEXT] for reason in (*before, *after)]
    weights = np.array([reason.weight for reason in (*before, *after)])
    later = np.arange(len(texts)) >= len(before)
    words = TfidfVectorizer(token_pattern=_WORD, stop_words="english", min_df=_FEWEST_TRACES, sublinear_tf=True)
    try:
        vectors = words.fit_transform(texts)
    except ValueError:  # No word is common enough.
        return []
    distinct = len(set(map(tuple, vectors.tolil().rows)))
    clusters = KMeans(min(_GROUPS, distinct, len(texts) // _FEWEST_TRACES), n_init=4, random_state=0).fit(vectors)
    centres = normalize(clusters.cluster_centers_)
    labels = connected_components(centres @ centres.T > _SAME_GROUP_COSINE)[1][clusters.labels_]
    typical = (vectors @ centres.T).max(axis=1)
    groups = []
    for label in np.unique(labels):
        inside = labels == label
        (earlier, earlier_size), (share, size) = (_share(inside[side], weights[side]) for side in (~later, later))
        pooled = (earlier * earlier_size + share * size) / (earlier_size + size)
        # With no failures before, every group of the later ones is new.
        chance = (
            _BEYOND_CHANCE * np.sqrt(pooled * (1 - pooled) * (1 / earlier_size + 1 / size)) if before and after else 0
        )
        if share - earlier > max(chance, 0.05) and (phrase := _phrase(texts, inside)):
            members = sorted(np.flatnonzero(inside & later), key=lambda place: -typical[place])
            groups.append(Group(phrase, earlier, share, [int(place) - len(before) for place in members]))
    return sorted(groups, key=lambda group: group.share_before - group.share_after)


def _share(inside: Mask, weights: Floats) -> tuple[float, float]:
    """Returns the weighted share of the texts that are `inside`, and the effective sample size."""
    if not len(weights):
        return 0.0, 0.0
    return float(weights[inside].sum() / weights.sum()), float(weights.sum() ** 2 / (weights**2).sum())


def _phrase(texts: Sequence[str], inside: Mask) -> str:
    """The run of words that best marks the group out, or several short ones where no long one does."""
    runs = CountVectorizer(
        token_pattern=_WORD, ngram_range=(1, _LONGEST_PHRASE_WORDS), min_df=_FEWEST_TRACES, binary=True
    )
    try:
        runs.fit([text for text, chosen in zip(texts, inside, strict=True) if chosen])
    except ValueError:  # The group has no words in common.
        return ""
    found = runs.transform(texts)
    names: NDArray[np.str_] = runs.get_feature_names_out()
    within, outside = (np.asarray(found[side].sum(axis=0))[0] / max(side.sum(), 1) for side in (inside, ~inside))
    telling = np.array([len(set(name.split()) - ENGLISH_STOP_WORDS) for name in names])
    lengths = np.array([name.count(" ") for name in names])
    scores = (within - outside) * np.sqrt(telling) * (1 + lengths / 100)
    chosen: list[str] = []
    for place in np.argsort(-scores, kind="stable")[:200]:
        used = set(" ".join(chosen).split()) - ENGLISH_STOP_WORDS
        if scores[place] <= 0 or len(used) >= 4:
            break
        if used.isdisjoint(names[place].split()):
            chosen.append(str(names[place]))
    return " … ".join(chosen)
