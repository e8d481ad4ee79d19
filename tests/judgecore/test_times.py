import pytest

from judgecore.times import DAY, read_time


def test_a_capital_m_is_not_taken_for_minutes():
    assert (read_time("3m", 0), read_time("3D", 0)) == (-180, -3 * DAY)
    with pytest.raises(ValueError, match="is not a time"):
        read_time("3M", 0)
