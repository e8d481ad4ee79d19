from hypothesis import given
from hypothesis import strategies as st

from judgecore.times import DAY
from tracejudge.console.chart import Chart, Point


@given(st.dictionaries(st.integers(0, 90), st.lists(st.floats(0, 1), min_size=3, max_size=3).map(sorted)))
def test_every_interval_lies_inside_axes_that_stay_between_0_and_100_percent(days):
    points = [Point(day * DAY, rate, low, high, 1) for day, (low, rate, high) in sorted(days.items())]
    chart = Chart.ending(90.5 * DAY, points)
    assert 2 <= len(chart.ticks) <= 6
    assert 0 <= chart.ticks[0] < chart.ticks[-1] <= 1
    assert len(chart.dates) <= 5
    for point in points:
        assert 0 <= chart.y(point.high) <= chart.y(point.rate) <= chart.y(point.low) <= 100
        assert 0 < chart.middle(point.day) < 100


def test_no_line_crosses_a_day_without_verdicts():
    chart = Chart.ending(9 * DAY, [Point(day * DAY, 0.9, 0.8, 1.0, 1) for day in (1, 2, 3, 5, 7, 8)])
    assert [[point.day // DAY for point in run] for run in chart.runs] == [[1, 2, 3], [5], [7, 8]]
