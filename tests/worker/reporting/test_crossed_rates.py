import random

from pytest import approx, mark

from judgecore.store.verdicts import verdicts
from judgecore.times import DAY, HOUR
from tests.support.verdict_history import NOW, store, verdict
from worker.reporting.rates import rates_in_window


def mixed_traffic():
    chance = random.Random(1)
    values = {"service": ["shop", "Shop, EU"], "version": ["1", "2"], "time_of_day": ["night", "morning"]}
    return [
        verdict(
            chance.random() < 0.7,
            NOW - chance.random() * 5 * DAY,
            chance.choice([0.1, 1]),
            segments={name: chance.choice(each) for name, each in values.items() if chance.random() < 0.9},
        )
        for _ in range(600)
    ]


@mark.parametrize(
    ("by", "segments", "groups"),
    [
        ("service,version", {}, 4),
        ("version", {"service": "shop"}, 2),
        ("stratum,version", {"time_of_day": "night"}, 2),
        (None, {"service": "Shop, EU", "version": "2"}, 1),
        (None, {"service": "shop"}, 1),
    ],
)
def test_a_crossed_rate_is_the_weighted_mean_of_its_verdicts(database, by, segments, groups):
    stored = store(database, mixed_traffic())
    with database.write() as connection:
        gone = verdicts.withdraw(connection, verdicts.Filter(trace_ids=[each.trace_id for each in stored[:50]]))
    for since, until in (NOW - 4 * DAY, NOW - 3 * HOUR), (NOW - 20 * HOUR, NOW), (None, None):
        with database.read() as connection:
            rates = rates_in_window(connection, since, until, by, segments=segments)
        assert len(rates) == groups
        for rate in rates:
            assert rate.segments.keys() == {*segments, *(by.split(",") if by else ())}
            own = [
                each
                for each in stored
                if rate.segments.items() <= (each.segments | {"stratum": each.stratum}).items()
                and (since or 0) <= each.traced_at < (until or NOW)
                and each not in gone
            ]
            weight = sum(1 / each.sampling_probability for each in own)
            assert (rate.judged, rate.weight) == (len(own), approx(weight))
            passed = sum(each.first.passed / each.sampling_probability for each in own)
            assert rate.pass_rate.value == approx(passed / weight)


def test_segment_values_longer_than_an_index_entry_are_counted(database):
    chance = random.Random(1)
    segments = {f"own{n}": "".join(chr(chance.randrange(0x4E00, 0x9F00)) for _ in range(100)) for n in range(12)}
    store(database, [verdict(True, segments=segments)])
    with database.read() as connection:
        assert rates_in_window(connection, segments=segments)[0].judged == 1
