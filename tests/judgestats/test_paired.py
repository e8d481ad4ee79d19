import numpy as np
import pytest

from judgestats.paired import halves, linked_groups, paired_change


def test_items_are_linked_through_others():
    assert linked_groups([["a"], ["b"], [], ["a", "b"], ["c"]]) == [0, 0, 1, 0, 2]


def test_halves_keep_groups_whole_and_share_the_errors():
    groups, is_error = [0, 0, 1, 2, 3, 4, 4, 5], np.array([1, 1, 1, 1, 0, 0, 0, 0], bool)
    sides = np.array(halves(groups, list(is_error)))
    assert (sides[0], sides[5]) == (sides[1], sides[6])
    assert (sides.sum(), sides[is_error].sum()) == (4, 2)


def test_independent_items_get_agresti_and_mins_interval():
    fixed, broken, size = 12 + 0.5, 3 + 0.5, 50 + 2
    half = 1.959964 * (fixed + broken - (fixed - broken) ** 2 / size) ** 0.5 / size
    change = paired_change(np.repeat([1.0, -1, 0], [12, 3, 35]), np.full(50, 7.0), range(50))
    assert change == pytest.approx((9 / 50, 9 / size - half, 9 / size + half))


def test_copies_within_a_group_add_no_certainty():
    differences = np.repeat([1.0, -1, 0], [4, 1, 15])
    copied = paired_change(np.repeat(differences, 5), np.ones(100), np.repeat(range(20), 5))
    assert copied == pytest.approx(paired_change(differences, np.ones(20), range(20)))
