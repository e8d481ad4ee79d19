from judgecore.times import HOUR, WEEK
from worker.reporting.window import RateWindow, weeks_ending

NOON = 1_798_891_200


def test_two_weeks_have_168_hours_each_and_share_none():
    end = NOON + HOUR
    assert weeks_ending(NOON + 60) == ((end - 2 * WEEK, end - WEEK), (end - WEEK, end))


def test_a_short_window_keeps_the_hour_in_which_it_starts():
    window = RateWindow.last(600, NOON + 60)
    assert str(window) == "from 2 Jan 2027 11:00 to 2 Jan 2027 13:00 UTC"
