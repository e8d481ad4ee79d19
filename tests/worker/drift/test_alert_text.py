from judgecore.alert import HeadlineChange, RateChange
from worker.drift import alert_text


def texts(headline):
    change = RateChange(
        "v1", "j1", None, "week", 0.9, 0.7, 0.03, 0, 0.9, (0, 3600), window=(3600, 7200), headline=headline
    )
    return alert_text.title("tone", change), alert_text.detail(change)


def test_a_clear_fall_is_told_in_pass_rates_alone():
    title, detail = texts(HeadlineChange(0.8, 0.5, 0.06))
    assert title == "tone fell from 80.0% to 50.0%"
    assert "-30.0 points (± 6.0" in detail and "cheap" not in detail


def test_a_fall_that_the_corrections_cancel_is_not_called_a_fall_in_the_pass_rate():
    title, detail = texts(HeadlineChange(0.8, 0.81, 0.06))
    assert title == "tone: the cheap judge's rate fell, but the pass rate (81.0%) did not"
    assert "cheap judge's own rate, which moved by -20.0 points (± 3.0" in detail
